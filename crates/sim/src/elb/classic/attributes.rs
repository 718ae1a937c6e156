//! A Classic load balancer's attributes and health check.

use super::balancer_mut;
use crate::{
    Xml,
    account::Account,
    elb::tags::render_pairs,
    error::{Result, ensure},
    snapshot::{Attributes, ClassicHealthCheck},
    wire::{Params, fields},
};

/// Each structure with its fields. A request that gives a structure must give its first field.
const STRUCTURES: [(&str, &[&str]); 4] = [
    ("CrossZoneLoadBalancing", &["Enabled"]),
    ("AccessLog", &["Enabled", "S3BucketName", "S3BucketPrefix", "EmitInterval"]),
    ("ConnectionDraining", &["Enabled", "Timeout"]),
    ("ConnectionSettings", &["IdleTimeout"]),
];

pub(super) fn defaults() -> Attributes {
    let defaults = [
        ("CrossZoneLoadBalancing.Enabled", "false"),
        ("AccessLog.Enabled", "false"),
        ("ConnectionDraining.Enabled", "false"),
        ("ConnectionDraining.Timeout", "300"),
        ("ConnectionSettings.IdleTimeout", "60"),
    ];
    defaults.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub(super) fn describe(account: &Account, params: &Params) -> Result<Vec<Xml>> {
    Ok(vec![render(&account.classic.seen(params.require("LoadBalancerName")?)?.attributes)])
}

/// Fields that the request leaves out keep their values.
pub(super) fn modify(account: &mut Account, params: &Params) -> Result<Vec<Xml>> {
    let given = params
        .child("LoadBalancerAttributes")
        .ok_or_else(|| params.missing("LoadBalancerAttributes"))?;
    validate(&given)?;
    let balancer = balancer_mut(account, params)?;
    for (structure, names) in STRUCTURES {
        for key in names.iter().map(|name| format!("{structure}.{name}")) {
            match given.raw(&key) {
                Some("") => drop(balancer.attributes.remove(&key)),
                Some(value) => drop(balancer.attributes.insert(key, value.to_owned())),
                None => {}
            }
        }
    }
    let attributes = &mut balancer.attributes;
    if attributes.contains_key("AccessLog.S3BucketName") {
        attributes.entry("AccessLog.EmitInterval".to_owned()).or_insert_with(|| "60".to_owned());
    }
    Ok(fields!["LoadBalancerName" => &balancer.name, render(&balancer.attributes)])
}

fn validate(given: &Params) -> Result<()> {
    for (structure, names) in STRUCTURES {
        if let Some((structure, first)) = given.child(structure).zip(names.first()) {
            structure.require(first)?;
            structure.parse::<bool>("Enabled")?;
        }
    }
    given.within("ConnectionDraining.Timeout", 1..=3600)?;
    given.within("ConnectionSettings.IdleTimeout", 1..=4000)?;
    if given.get("AccessLog.Enabled") == Some("true") {
        given.require("AccessLog.S3BucketName")?;
    }
    let interval = given.get("AccessLog.EmitInterval");
    ensure!(
        matches!(interval, None | Some("5" | "60")),
        "ValidationError",
        "The emit interval must be 5 or 60"
    );
    Ok(())
}

fn render(attributes: &Attributes) -> Xml {
    let structures = STRUCTURES.map(|(structure, names)| {
        let field = |name: &&'static str| {
            Xml::optional(name, attributes.get(&format!("{structure}.{name}")))
        };
        Xml::node(structure, names.iter().filter_map(field).collect())
    });
    let additional = [("elb.http.desyncmitigationmode".to_owned(), "defensive".to_owned())].into();
    Xml::node(
        "LoadBalancerAttributes",
        fields![structures, render_pairs("AdditionalAttributes", &additional)],
    )
}

pub(super) fn default_health_check(instance_port: u16) -> ClassicHealthCheck {
    let target = format!("TCP:{instance_port}");
    ClassicHealthCheck {
        target,
        interval: 30,
        timeout: 5,
        healthy_threshold: 10,
        unhealthy_threshold: 2,
    }
}

pub(super) fn configure_health_check(account: &mut Account, params: &Params) -> Result<Vec<Xml>> {
    let given = params.child("HealthCheck").ok_or_else(|| params.missing("HealthCheck"))?;
    let number = |name, range| given.within(name, range)?.ok_or_else(|| given.missing(name));
    let target = normal_target(given.require("Target")?);
    let check = ClassicHealthCheck {
        target: target.ok_or_else(|| {
            given.invalid("Target", "must be like TCP:80, SSL:443 or HTTP:80/path")
        })?,
        interval: number("Interval", 5..=300)?,
        timeout: number("Timeout", 2..=60)?,
        healthy_threshold: number("HealthyThreshold", 2..=10)?,
        unhealthy_threshold: number("UnhealthyThreshold", 2..=10)?,
    };
    ensure!(
        check.timeout < check.interval,
        "ValidationError",
        "HealthCheck timeout must be less than interval"
    );
    let reply = render_health_check(&check);
    balancer_mut(account, params)?.health_check = check;
    Ok(vec![reply])
}

/// HTTP and HTTPS need a path; TCP and SSL take none.
fn normal_target(target: &str) -> Option<String> {
    let (protocol, rest) = target.split_once(':')?;
    let (port, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let protocol = protocol.to_uppercase();
    let fits = match protocol.as_str() {
        "TCP" | "SSL" => path.is_empty(),
        "HTTP" | "HTTPS" => !path.is_empty() && !path.contains(char::is_whitespace),
        _ => false,
    };
    (fits && port.parse::<std::num::NonZeroU16>().is_ok()).then(|| format!("{protocol}:{rest}"))
}

pub(super) fn render_health_check(check: &ClassicHealthCheck) -> Xml {
    let settings = fields![
        "Target" => &check.target,
        "Interval" => check.interval,
        "Timeout" => check.timeout,
        "HealthyThreshold" => check.healthy_threshold,
        "UnhealthyThreshold" => check.unhealthy_threshold,
    ];
    Xml::node("HealthCheck", settings)
}
