//! An account's whole state as a set of lines, so that two accounts can be compared.
//!
//! A line is a path and a value, such as `network/traefik/listeners/80/protocol = TCP`. Whatever
//! AWS made up (ids, ARNs, DNS names) is replaced by the name of the Service or group it belongs to.

use std::collections::BTreeSet;

use evenkeel_e2e::{Aws, ServiceExt};
use evenkeel_sim::Snapshot;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

pub type Facts = BTreeSet<String>;

pub fn facts(aws: &Aws, services: &[Service]) -> Facts {
    let account = aws.sim.snapshot();
    let mut lines = Vec::new();
    flatten("", &document(&account), &mut lines);
    let names = names(&account, services);
    let rename = |line: String| names.iter().fold(line, |line, (from, to)| line.replace(from, to));
    lines.into_iter().map(rename).collect()
}

/// The lines that only `old` has, marked `-`, and those that only `new` has, marked `+`.
pub fn differences(old: &Facts, new: &Facts) -> Vec<String> {
    let removed = old.difference(new).map(|line| format!("- {line}"));
    removed.chain(new.difference(old).map(|line| format!("+ {line}"))).collect()
}

/// A difference that is meant to be there.
pub struct Allowed {
    pub reason: &'static str,
    /// Whole lines from [`differences`]. A `*` stands for one word or path segment.
    pub lines: &'static [&'static str],
}

/// Asserts that every difference is allowed, and that every allowance is needed.
pub fn assert_only(differences: &[String], allowed: &[Allowed]) {
    let patterns = || allowed.iter().flat_map(|it| it.lines.iter().map(|line| (*line, it.reason)));
    let unexplained: Vec<_> =
        differences.iter().filter(|line| !patterns().any(|(it, _)| fits(it, line))).collect();
    assert!(unexplained.is_empty(), "unexplained differences: {unexplained:#?}");
    let unused: Vec<_> =
        patterns().filter(|(it, _)| !differences.iter().any(|line| fits(it, line))).collect();
    assert!(unused.is_empty(), "allowed differences that did not occur: {unused:#?}");
}

fn fits(pattern: &str, line: &str) -> bool {
    let Some((literal, pattern)) = pattern.split_once('*') else { return pattern == line };
    let Some(line) = line.strip_prefix(literal) else { return false };
    fits(pattern, line.trim_start_matches(|character| !" /".contains(character)))
}

fn document(account: &Snapshot) -> Value {
    let mut groups = json!(account.security_groups);
    for (id, group) in &account.security_groups {
        let rules = group.rules.iter().map(|rule| {
            let ports = rule.from_port.zip(rule.to_port);
            let ports = ports.map_or("all".to_owned(), |(from, to)| format!("{from}-{to}"));
            let description = rule.description.as_deref().unwrap_or("undescribed");
            json!(format!("{} {ports} from {} {description}", rule.protocol, rule.source))
        });
        groups[id]["rules"] = rules.collect();
    }
    // Interfaces and free addresses are left out: they follow from the load balancers' subnets.
    let subnet_tags: Value = account.subnets.iter().map(|(id, it)| (id, json!(it.tags))).collect();
    json!({
        "classic": account.classic_load_balancers,
        "network": account.network_load_balancers,
        "target-group": account.target_groups,
        "group": groups,
        "instance": account.instances,
        "route-table": account.route_tables,
        "subnet-tags": subnet_tags,
    })
}

fn flatten(path: &str, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                flatten(format!("{path}/{key}").trim_start_matches('/'), field, lines);
            }
        }
        Value::Array(items) => lines.extend(items.iter().map(|item| line(path, item))),
        leaf => lines.push(line(path, leaf)),
    }
}

fn line(path: &str, value: &Value) -> String {
    value.as_str().map_or_else(|| format!("{path} = {value}"), |text| format!("{path} = {text}"))
}

/// Replacements, in the order in which to make them.
fn names(account: &Snapshot, services: &[Service]) -> Vec<(String, String)> {
    let mut names = Vec::new();
    let mut rename = |from: &str, to: &str| names.push((from.to_owned(), to.to_owned()));
    for balancer in account.classic_load_balancers.values() {
        rename(&balancer.dns_name, "(assigned)");
    }
    for balancer in account.network_load_balancers.values() {
        rename(&balancer.dns_name, "(assigned)");
        balancer.listeners.values().for_each(|listener| rename(&listener.arn, "(assigned)"));
        rename(&balancer.arn, &balancer.name);
    }
    for group in account.target_groups.values() {
        // The name stays in the `name` line, where a different hash would show.
        let service =
            group.tags.get("kubernetes.io/service-name").and_then(|it| it.split_once('/'));
        let label = format!("{}:{}", service.map_or("untagged", |(_, name)| name), group.port);
        rename(&group.arn, &label);
        rename(&format!("target-group/{}/", group.name), &format!("target-group/{label}/"));
    }
    for group in account.security_groups.values() {
        rename(&group.id, &group.name);
    }
    for service in services {
        rename(&service.load_balancer_name(), &service.name_any());
    }
    names
}
