//! Keeps resource addresses readable when a secret happens to equal a part of one, such as a password of `admin`.

use std::sync::LazyLock;

use regex::Regex;

use super::public_words;
use crate::base::json::{entries, items};
use crate::base::{Json, Result};
use crate::model::plan::Inputs;
use crate::provider::ResourceContext;

/// Matches an instance key, such as `["blue"]`. A key is the only part of an address that a module can compute, so it
/// is the only part that can really be derived from a secret.
static INSTANCE_KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\["(?:[^"\\]|\\.)*"\]"#).expect("a fixed pattern"));

/// Tells the redactor not to mask the plan's addresses, except for instance keys that may be secret. The redactor must
/// already know the plan's secrets.
pub fn allow_addresses(plan: &Json, inputs: &Inputs, cx: &ResourceContext) -> Result<()> {
    let mut addresses: Vec<String> = items(&plan["resource_changes"])
        .iter()
        .flat_map(|resource| [&resource["address"], &resource["previous_address"]])
        .filter_map(Json::as_str)
        .map(str::to_owned)
        .collect();
    addresses.extend(entries(&plan["output_changes"]).map(|(name, _)| format!("output.{name}")));
    addresses.retain(|address| cx.redactor.redact(address) != *address);
    if addresses.is_empty() {
        return Ok(());
    }
    let public = public_words(inputs, cx)?;
    for address in addresses {
        if INSTANCE_KEY.find_iter(&address).all(|key| public.cover(key.as_str())) {
            cx.redactor.allow(&address);
        } else {
            for part_between_keys in INSTANCE_KEY.split(&address) {
                cx.redactor.allow(part_between_keys);
            }
        }
    }
    Ok(())
}
