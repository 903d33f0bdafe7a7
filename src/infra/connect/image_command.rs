//! Asks an image's registry which command the image runs. A pod's spec can replace that command, but cannot read it.

use super::Connections;
use super::image_name::{ImageName, registry_host};
use super::registry::Registry;
use crate::base::json::{items, text};
use crate::base::{Code, Diagnostic, Json, Result, Secret};

impl Connections {
    /// Returns the image's entry point followed by `arguments`, or by the image's own arguments if there are none.
    ///
    /// `login` is a registry and a `user:password` for it. It takes precedence over the config file's login.
    pub async fn image_command(
        &self,
        image: &str,
        arguments: &[String],
        login: Option<&(String, Secret<String>)>,
        project: &str,
    ) -> Result<Vec<String>> {
        let name = ImageName::parse_checked(image)?;
        let lookup_error = |cause: String| {
            Diagnostic::error(
                Code::Registry,
                format!("cannot learn the entry point of `{image}`: {cause}"),
            )
            .help("set `commands`, or give a login in `imagePullCredentials` or the operator's `repositories`")
        };
        let mut registry = Registry::open(self, &name, project)?;
        if let Some((login_registry, login)) = login
            && registry_host(login_registry) == name.host
        {
            registry.login = Some(login.clone());
        }
        let image_config = image_config(&mut registry, name.reference)
            .await
            .map_err(lookup_error)?;

        let mut command = strings(&image_config["Entrypoint"]);
        if arguments.is_empty() {
            command.extend(strings(&image_config["Cmd"]));
        } else {
            command.extend_from_slice(arguments);
        }
        if command.is_empty() {
            return Err(lookup_error("it has none".into()));
        }
        Ok(command)
    }
}

async fn image_config(registry: &mut Registry<'_>, reference: &str) -> Result<Json, String> {
    let mut manifest = registry.get_json(&format!("manifests/{reference}")).await?;
    let platforms = items(&manifest["manifests"]);
    if let Some(linux) = platforms.iter().find(|entry| entry["platform"]["os"] == "linux") {
        manifest = registry
            .get_json(&format!("manifests/{}", text(&linux["digest"])))
            .await?;
    }
    let digest = manifest["config"]["digest"]
        .as_str()
        .ok_or("it is not an image for Linux")?;
    let mut blob = registry.get_json(&format!("blobs/{digest}")).await?;
    Ok(blob["config"].take())
}

fn strings(list: &Json) -> Vec<String> {
    items(list).iter().map(|item| text(item).to_owned()).collect()
}
