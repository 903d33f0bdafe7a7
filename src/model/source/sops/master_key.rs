//! The keys other than age's that a SOPS file can be encrypted for, and the request that has `sops` use one of them.
//!
//! `sops` has no command that prints a data key. It is instead asked to encrypt the key again, for an age identity that
//! exists only in memory. The file's content therefore never reaches the program, and the program sees only the one
//! entry that the config file grants, so a file cannot make it send credentials to a server of its own choice.

use serde_json::json;

use super::identities::decrypt_with;
use crate::base::json::{self, text};
use crate::base::{Json, Secret};

/// The names of the lists of keys in a file's metadata, other than `age`.
pub(super) const SERVICES: [&str; 5] = ["kms", "gcp_kms", "azure_kv", "hc_vault", "pgp"];

/// One entry in such a list.
pub struct MasterKey {
    pub service: &'static str,
    pub(super) fields: Json,
}

impl MasterKey {
    pub(super) fn new(service: &'static str, fields: Json) -> Self {
        Self { service, fields }
    }

    /// Returns the key's name as `sops` takes it on its command line.
    pub fn address(&self) -> String {
        let field = |name: &str| text(&self.fields[name]);
        match self.service {
            "kms" if field("role").is_empty() => field("arn").to_owned(),
            "kms" => format!("{}+{}", field("arn"), field("role")),
            "gcp_kms" => field("resource_id").to_owned(),
            "azure_kv" => format!("{}/keys/{}/{}", field("vault_url"), field("name"), field("version")),
            "hc_vault" => format!(
                "{}/v1/{}/keys/{}",
                field("vault_address"),
                field("engine_path"),
                field("key_name")
            ),
            _ => field("fp").to_owned(),
        }
    }

    /// Returns the entry with only the fields that `address` covers, and those that are data.
    fn checked_fields(&self) -> Json {
        let names: &[&str] = match self.service {
            "kms" => &["arn", "role", "context"],
            "gcp_kms" => &["resource_id"],
            "azure_kv" => &["vault_url", "name", "version"],
            "hc_vault" => &["vault_address", "engine_path", "key_name"],
            _ => &["fp"],
        };
        let mut checked = json!({"created_at": ANY_TIME, "enc": self.fields["enc"]});
        for (name, value) in json::entries(&self.fields).filter(|(name, _)| names.contains(&name.as_str())) {
            checked[name] = value.clone();
        }
        checked
    }
}

/// `sops` insists on dates, and does not use them here.
const ANY_TIME: &str = "2000-01-01T00:00:00Z";

/// One request for a data key, to be answered by `sops updatekeys`.
pub struct DataKeyRequest {
    identity: age::x25519::Identity,
}

impl DataKeyRequest {
    #[expect(deprecated, reason = "most releases of sops cannot encrypt to a post-quantum key")]
    pub fn new() -> Self {
        Self {
            identity: age::x25519::Identity::generate(),
        }
    }

    /// Returns the content of the JSON file that `sops` is to update. It has no values.
    pub fn file_for(&self, key: &MasterKey) -> String {
        let metadata =
            json!({key.service: [key.checked_fields()], "lastmodified": ANY_TIME, "mac": "", "version": "3.9.0"});
        json!({"sops": metadata}).to_string()
    }

    /// Returns the content of the `.sops.yaml` that names the file's new key.
    pub fn sops_config(&self) -> String {
        json!({"creation_rules": [{"age": self.identity.to_public().to_string()}]}).to_string()
    }

    /// Returns the data key from the updated file.
    pub fn read_answer(&self, updated_file: &[u8]) -> Option<Secret<Vec<u8>>> {
        let file: Json = serde_json::from_slice(updated_file).ok()?;
        decrypt_with(&self.identity, file["sops"]["age"][0]["enc"].as_str()?)
    }
}
