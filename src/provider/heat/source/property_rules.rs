//! The rules of the Rackspace types in which one property depends on the value of another.
//!
//! A rule that only asks which properties are present is in the type's schema, as `x-exclusive` or `x-needs-one`. No
//! rule here fires on a value that is not known yet, such as the result of a function.

use std::ops::RangeInclusive;

use super::functions::is_unknown;
use super::types::effective_properties;
use crate::base::json::{is_empty, items, text};
use crate::base::{Code, Diagnostic, Json};
use crate::model::source::FieldDiagnostic;

/// Checks a resource's properties against the rules of the type that `schema` describes.
pub fn check(schema: &Json, properties: &Json) -> Vec<FieldDiagnostic> {
    if !properties.is_object() || is_unknown(properties) {
        return Vec::new();
    }
    let properties = effective_properties(schema, properties);
    let mut faults = Faults::default();
    match text(&schema["title"]) {
        "Rackspace::Cloud::BackupConfig" => check_backup_schedule(&properties, &mut faults),
        "Rackspace::Cloud::CDN" => check_cdn_service(&properties, &mut faults),
        "Rackspace::Cloud::DNS" => check_dns_records(&properties, &mut faults),
        "Rackspace::Cloud::LoadBalancer" => check_https_redirect(&properties, &mut faults),
        "Rackspace::Cloud::WinServer" => check_server_ports(&properties, &mut faults),
        "Rackspace::CloudMonitoring::Check" => check_monitoring_check(&properties, &mut faults),
        _ => {}
    }
    faults.0
}

fn check_backup_schedule(properties: &Json, faults: &mut Faults) {
    let frequency = text(&properties["Frequency"]);
    let has_start_time = matches!(frequency, "Daily" | "Weekly");
    // Each field has its key, whether this frequency needs it, and its range if it is a number.
    let fields: [(&str, bool, Option<RangeInclusive<u32>>); 5] = [
        ("DayOfWeekId", frequency == "Weekly", Some(0..=6)),
        ("HourInterval", frequency == "Hourly", Some(1..=23)),
        ("StartTimeAmPm", has_start_time, None),
        ("StartTimeHour", has_start_time, Some(1..=12)),
        ("StartTimeMinute", has_start_time, Some(0..=59)),
    ];
    for (key, is_needed, range) in fields {
        let value = &properties[key];
        if !is_needed || is_unknown(value) {
            continue;
        }
        if is_empty(value) {
            faults.missing(format!("/{key}"), key, &format!("`Frequency` is {frequency}"));
        } else if let Some(range) = range
            && !text(value).trim().parse().is_ok_and(|number| range.contains(&number))
        {
            let message = format!("`{key}` must be a number from {} to {}", range.start(), range.end());
            faults.invalid(format!("/{key}"), message, "correct it");
        }
    }
}

fn check_cdn_service(properties: &Json, faults: &mut Faults) {
    for (index, domain) in known_items(&properties["domains"]) {
        let is_http = is_empty(&domain["protocol"]) || domain["protocol"] == "http";
        if is_http && is_set(&domain["certificate"]) {
            let message = "`certificate` has no effect unless `protocol` is https";
            faults.ignored(format!("/domains/{index}/certificate"), message);
        }
    }
    for (index, origin) in known_items(&properties["origins"]) {
        if origin["hostheadertype"] == "custom" && is_empty(&origin["hostheadervalue"]) {
            faults.missing(
                format!("/origins/{index}"),
                "hostheadervalue",
                "`hostheadertype` is custom",
            );
        }
        if items(&properties["origins"]).len() > 1 && is_empty(&origin["rules"]) {
            faults.missing(format!("/origins/{index}"), "rules", "there are several origins");
        }
    }
    // Rackspace's reference asks for rules in each entry, but the service's own examples have a default with none.
    let without_rules = known_items(&properties["caching"]).filter(|(_, entry)| is_empty(&entry["rules"]));
    for (index, _) in without_rules.skip(1) {
        faults.missing(
            format!("/caching/{index}"),
            "rules",
            "another entry of `caching` has none",
        );
    }
}

fn check_dns_records(properties: &Json, faults: &mut Faults) {
    for (index, record) in known_items(&properties["records"]) {
        if !is_set(&record["type"]) {
            continue;
        }
        let record_type = text(&record["type"]);
        let takes_priority = matches!(record_type, "MX" | "SRV");
        if takes_priority && is_empty(&record["priority"]) {
            faults.missing(
                format!("/records/{index}"),
                "priority",
                &format!("`type` is {record_type}"),
            );
        } else if !takes_priority && is_set(&record["priority"]) {
            let message = "`priority` is only for MX and SRV records";
            faults.invalid(format!("/records/{index}/priority"), message, "remove it");
        }
    }
}

fn check_https_redirect(properties: &Json, faults: &mut Faults) {
    if properties["httpsRedirect"] != true {
        return;
    }
    let may_be = |value: &Json, expected: Json| is_unknown(value) || *value == expected;
    let termination = &properties["sslTermination"];
    let secure_port = &termination["securePort"];
    let terminates_ssl = is_unknown(termination)
        || (may_be(&termination["secureTrafficOnly"], true.into())
            && (secure_port.is_null() || may_be(secure_port, 443.into())));
    let serves_https = may_be(&properties["protocol"], "HTTPS".into()) && may_be(&properties["port"], 443.into());
    let serves_terminated_http = may_be(&properties["protocol"], "HTTP".into()) && terminates_ssl;
    if !serves_https && !serves_terminated_http {
        faults.invalid(
            "/httpsRedirect".into(),
            "`httpsRedirect` needs a load balancer that takes only HTTPS, on port 443",
            "use `protocol: HTTPS` and `port: 443`, or `protocol: HTTP` and an `sslTermination` with \
             `secureTrafficOnly: true` and `securePort: 443`",
        );
    }
}

fn check_server_ports(properties: &Json, faults: &mut Faults) {
    let mut has_port = false;
    for (index, network) in known_items(&properties["networks"]) {
        // A port is nearly always named by `get_resource`, which cannot give an empty value.
        if !is_set(&network["port"]) && network["port"].get("get_resource").is_none() {
            continue;
        }
        has_port = true;
        if is_set(&network["port_extra_properties"]) {
            let message = "`port_extra_properties` has no effect beside `port`";
            faults.ignored(format!("/networks/{index}/port_extra_properties"), message);
        }
    }
    if has_port && is_set(&properties["security_groups"]) {
        let message = "`security_groups` and a `port` in `networks` exclude each other";
        faults.invalid(
            "/security_groups".into(),
            message,
            "give the security groups to the port instead",
        );
    }
}

fn check_monitoring_check(properties: &Json, faults: &mut Faults) {
    if text(&properties["type"]).starts_with("remote.") && is_empty(&properties["monitoring_zones_poll"]) {
        faults.missing("/type".into(), "monitoring_zones_poll", "the check is a remote one");
    }
    if let (Some(timeout), Some(period)) = (properties["timeout"].as_i64(), properties["period"].as_i64())
        && timeout >= period
    {
        let message = format!("`timeout`, which is {timeout}, must be less than `period`, which is {period}");
        faults.invalid("/timeout".into(), message, "lower `timeout`, or raise `period`");
    }
}

/// Returns the items of a list that are literal maps and not function calls, each with its index.
fn known_items(list: &Json) -> impl Iterator<Item = (usize, &Json)> {
    items(list)
        .iter()
        .enumerate()
        .filter(|(_, item)| item.is_object() && !is_unknown(item))
}

/// Returns whether a value is known to be set. Heat treats an empty value as not set, and a function call might return one.
fn is_set(value: &Json) -> bool {
    !is_empty(value) && !is_unknown(value)
}

/// The mistakes found so far, each with its JSON pointer into the properties.
#[derive(Default)]
struct Faults(Vec<FieldDiagnostic>);

impl Faults {
    fn missing(&mut self, pointer: String, key: &str, condition: &str) {
        let error = Diagnostic::error(Code::MissingKey, format!("`{key}` needs a value when {condition}"));
        self.0.push((error.help("give it one"), pointer));
    }

    fn invalid(&mut self, pointer: String, message: impl Into<String>, help: &str) {
        self.0
            .push((Diagnostic::error(Code::InvalidValue, message).help(help), pointer));
    }

    fn ignored(&mut self, pointer: String, message: &str) {
        self.0.push((
            Diagnostic::warning(Code::IgnoredKey, message).help("remove it, or change the other key"),
            pointer,
        ));
    }
}
