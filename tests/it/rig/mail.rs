//! Tests email notifications against Mailpit, a real SMTP server.

use super::*;
use crate::tasks::with_hooks;

fn configured(more: &str) -> Sandbox {
    let (sandbox, address) = (Sandbox::new(), setting("RIG_SMTP"));
    let (host, port) = address.split_once(':').unwrap();
    let smtp = format!("smtp: {{host: {host}, port: {port}, sender: trueup@example.invalid, {more}}}");
    sandbox
        .configure(&format!("{smtp}\nsecrets: {{pw: {{env: PW}}}}"))
        .set_env("PW", "mail-borne-secret");
    sandbox
}

fn mailpit(path: &str) -> Value {
    output_of(Command::new("curl").args([
        "-sS",
        "--noproxy",
        "*",
        &format!("{}/api/v1/{path}", setting("RIG_MAIL_URL")),
    ]))
    .parse()
    .unwrap()
}

fn mails_to(name: &str) -> Vec<Value> {
    let found = mailpit(&format!("search?query=to:{name}"))["messages"]
        .as_array()
        .unwrap()
        .clone();
    found
        .iter()
        .map(|one| mailpit(&format!("message/{}", one["ID"].as_str().unwrap())))
        .collect()
}

fn notify(sandbox: &Sandbox, email: Value) -> Out {
    let hooks = json!({"onSuccess": [{"name": "tell", "type": "notification", "options": {"notification": {"type": "email", "email": email}}}]});
    let variables = json!([{"name": "odd", "value": "x@example.invalid\r\nBcc: spy@example.invalid"}]);
    with_hooks(sandbox, hooks, json!({"variables": variables})).sync()
}

#[test]
#[ignore = "needs Mailpit: tests/run"]
fn every_field_is_templated_and_none_can_add_a_header() {
    let (sandbox, name) = (
        configured(&format!(
            "caFile: '{}', username: u, password: {{env: PW}}",
            setting("RIG_SMTP_CA")
        )),
        unique("to"),
    );
    let own = |who: &str| format!("{who}-$(environment.name)$@example.invalid");
    let email = json!({
        "sender": own("from"), "receivers": [format!("{}, {}", own(&name), own("second"))], "ccs": [own("cc")], "bccs": [own("bcc")],
        "subject": "über $(var.odd)$", "body": "$(current.state)$ with $(secret.pw)$",
    });
    notify(&sandbox, email).exits(0);
    let [mail] = &mails_to(&name)[..] else {
        panic!("there is not exactly one")
    };
    let users = |key: &str| {
        mail[key]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["Address"].as_str().unwrap().replace("-a@example.invalid", ""))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        [users("To"), users("Cc"), users("Bcc")],
        [format!("{name} second"), "cc".into(), "bcc".into()]
    );
    assert_eq!(
        (&mail["From"]["Address"], &mail["Subject"]),
        (
            &json!("from-a@example.invalid"),
            &json!("über x@example.invalid Bcc: spy@example.invalid")
        )
    );
    assert_eq!(mail["Text"].as_str().unwrap().trim(), "success with (sensitive)");
    notify(&sandbox, json!({"receivers": ["$(var.odd)$"]}))
        .exits(1)
        .says("`receivers` is not a list of addresses");
    sandbox.run("check").exits(0).says("mail");
    sandbox.assert_never_shown("mail-borne-secret");
}

#[test]
#[ignore = "needs Mailpit: tests/run"]
fn starttls_needs_the_ca_and_approvers_are_told_once() {
    notify(&configured(""), json!({"bccs": ["a@example.invalid"]}))
        .exits(1)
        .says("cannot send mail through");
    let (sandbox, name) = (configured("tls: none"), unique("approver"));
    let gate = json!({"name": "gate", "options": {"approval": {"type": "internal", "internal": {"emails": [format!("{name}@example.invalid")]}}}});
    with_hooks(&sandbox, json!({"onInit": [gate]}), json!({}))
        .sync()
        .exits(3);
    sandbox.json("sync").exits(3);
    let [mail] = &mails_to(&name)[..] else {
        panic!("there is not exactly one")
    };
    let command = mail["Text"]
        .as_str()
        .unwrap()
        .lines()
        .find_map(|line| line.trim().strip_prefix("trueup approve"))
        .unwrap();
    sandbox.run(&format!("approve{command}")).exits(0);
    sandbox.json("sync").exits(0);
}
