//! Tests an HCP Terraform module with a driver. The mock keeps no real state, so the driver swaps in a local backend.

use super::*;
use crate::clouds::hcp_server::Hcp;
use crate::clouds::{approve, connected, to_hcp};
use crate::tasks::document;

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_driver_runs_the_module_here_with_the_workspace_as_its_backend() {
    let hcp = Hcp::start();
    let sandbox = with_tofu(connected(&to_hcp(&hcp)));
    let world = sandbox.world("").display().to_string();
    let script = format!(
        r#"grep -q cloud zz_trueup_override.tf.json && cp zz_trueup_override.tf.json {world}/override || true
           echo '{{"terraform": {{"backend": {{"local": {{"path": "{world}/state"}}}}}}}}' > zz_trueup_override.tf.json
           tr '\0' '\n' < /proc/$$/environ | grep ^TF_TOKEN_ > {world}/token; exec tofu "$@""#
    );
    let options = json!({"driver": {"data": {"config": {"script": script}}}});
    let resource = json!({"name": "r", "provider": "hcpterraform", "providerOptions": options, "repositoryOptions": {"directoryPath": "r"}});
    sandbox.write("a.yaml", document("Environment", "a", json!({"resources": [resource]})));
    let out = sandbox
        .write(
            "r/main.tf",
            "resource \"terraform_data\" \"x\" {}\noutput \"o\" { value = 7 }\n",
        )
        .sync()
        .exits(0);
    assert_eq!(
        (out.changes(), &out.outputs("r")["o"]),
        (
            vec!["create workspace/a-r".into(), "create terraform_data.x".into()],
            &json!(7)
        )
    );
    let (host, block) = (
        hcp.url.trim_start_matches("http://"),
        sandbox.lines("override")[0].parse::<Value>().unwrap(),
    );
    assert_eq!(
        block["terraform"]["cloud"],
        json!({"hostname": host, "organization": "acme", "workspaces": {"name": "a-r"}})
    );
    assert_eq!(
        sandbox.lines("token"),
        [format!("TF_TOKEN_{}=hcp-token", host.replace('.', "_"))]
    );
    assert!(hcp.service().model.runs.is_empty());
    assert_eq!(
        hcp.service().model.workspace("a-r").unwrap().attributes["execution-mode"],
        "local"
    );
    sandbox.json("drift").exits(0);
    assert_eq!(
        sandbox.remove("a.yaml").sync().exits(3).changes(),
        ["delete terraform_data.x", "delete workspace/a-r"]
    );
    approve(&sandbox).exits(0);
    sandbox.assert_never_shown("hcp-token");
}
