//! The attributes of NLBs and target groups: their keys, defaults and allowed values.

use std::time::Duration;

use super::Kind;
use crate::{
    Xml,
    account::Account,
    elb::tags::render_pairs,
    error::{Result, ensure},
    snapshot::{Attributes, Protocol, TargetGroup, TargetType},
    wire::Params,
};

pub(super) const PROTECTION: &str = "deletion_protection.enabled";
pub(super) const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
const ACCESS_LOGS: &str = "access_logs.s3.enabled";
const ACCESS_LOG_BUCKET: &str = "access_logs.s3.bucket";
const DEREGISTRATION_DELAY: &str = "deregistration_delay.timeout_seconds";
const CONNECTION_TERMINATION: &str = "deregistration_delay.connection_termination.enabled";
const PRESERVE_CLIENT_IP: &str = "preserve_client_ip.enabled";

#[derive(Clone, Copy)]
enum Allowed {
    Text,
    UpTo(u32),
    OneOf(&'static [&'static str]),
}

const BOOL: Allowed = Allowed::OneOf(&["true", "false"]);
const INHERIT: &str = "use_load_balancer_configuration";
const ANY_ZONE: &str = "any_availability_zone";

/// Key, default and allowed values.
type Schema = &'static [(&'static str, &'static str, Allowed)];

const BALANCER: Schema = &[
    (ACCESS_LOGS, "false", BOOL),
    (ACCESS_LOG_BUCKET, "", Allowed::Text),
    ("access_logs.s3.prefix", "", Allowed::Text),
    (PROTECTION, "false", BOOL),
    (CROSS_ZONE, "false", BOOL),
    (
        "dns_record.client_routing_policy",
        ANY_ZONE,
        Allowed::OneOf(&[
            ANY_ZONE,
            "availability_zone_affinity",
            "partial_availability_zone_affinity",
        ]),
    ),
    ("ipv6.deny_all_igw_traffic", "false", BOOL),
    ("zonal_shift.config.enabled", "false", BOOL),
];

const GROUP: Schema = &[
    (DEREGISTRATION_DELAY, "300", Allowed::UpTo(3600)),
    (CONNECTION_TERMINATION, "false", BOOL),
    (PRESERVE_CLIENT_IP, "true", BOOL),
    ("proxy_protocol_v2.enabled", "false", BOOL),
    ("stickiness.enabled", "false", BOOL),
    ("stickiness.type", "source_ip", Allowed::OneOf(&["source_ip"])),
    (CROSS_ZONE, INHERIT, Allowed::OneOf(&["true", "false", INHERIT])),
    ("target_health_state.unhealthy.connection_termination.enabled", "true", BOOL),
    ("target_health_state.unhealthy.draining_interval_seconds", "0", Allowed::UpTo(360_000)),
];

fn defaults(schema: Schema) -> Attributes {
    schema.iter().map(|&(key, default, _)| (key.to_owned(), default.to_owned())).collect()
}

pub(super) fn balancer_defaults() -> Attributes {
    defaults(BALANCER)
}

pub(super) fn group_defaults(protocol: Protocol, target_type: TargetType) -> Attributes {
    let mut attributes = defaults(GROUP);
    let preserves = has_udp(protocol) || target_type == TargetType::Instance;
    attributes.insert(PRESERVE_CLIENT_IP.to_owned(), preserves.to_string());
    attributes.insert(CONNECTION_TERMINATION.to_owned(), has_udp(protocol).to_string());
    attributes
}

fn has_udp(protocol: Protocol) -> bool {
    matches!(protocol, Protocol::Udp | Protocol::TcpUdp)
}

pub(super) fn is_on(attributes: &Attributes, key: &str) -> bool {
    attributes.get(key).is_some_and(|value| value == "true")
}

pub(super) fn deregistration_delay(group: &TargetGroup) -> Duration {
    Duration::from_secs(
        group
            .attributes
            .get(DEREGISTRATION_DELAY)
            .and_then(|it| it.parse().ok())
            .unwrap_or_default(),
    )
}

pub(super) fn describe_balancer(account: &Account, params: &Params) -> Result<Vec<Xml>> {
    Ok(render(&account.nlbs.seen(Kind::LoadBalancer.arn(params)?)?.attributes))
}

pub(super) fn describe_group(account: &Account, params: &Params) -> Result<Vec<Xml>> {
    Ok(render(&account.target_groups.seen(Kind::TargetGroup.arn(params)?)?.attributes))
}

pub(super) fn modify_balancer(account: &mut Account, params: &Params) -> Result<Vec<Xml>> {
    let balancer = account.nlbs.usable_mut(Kind::LoadBalancer.arn(params)?)?;
    let attributes = changed(BALANCER, &balancer.attributes, params)?;
    let has_bucket = attributes.get(ACCESS_LOG_BUCKET).is_some_and(|bucket| !bucket.is_empty());
    ensure!(
        has_bucket || !is_on(&attributes, ACCESS_LOGS),
        "ValidationError",
        "'{ACCESS_LOG_BUCKET}' cannot be empty"
    );
    balancer.attributes = attributes;
    Ok(render(&balancer.attributes))
}

pub(super) fn modify_group(account: &mut Account, params: &Params) -> Result<Vec<Xml>> {
    let group = account.target_groups.usable_mut(Kind::TargetGroup.arn(params)?)?;
    let attributes = changed(GROUP, &group.attributes, params)?;
    let allowed = is_on(&attributes, PRESERVE_CLIENT_IP) || !has_udp(group.protocol);
    ensure!(
        allowed,
        "InvalidConfigurationRequest",
        "Client IP preservation cannot be disabled for UDP"
    );
    group.attributes = attributes;
    Ok(render(&group.attributes))
}

fn changed(schema: Schema, old: &Attributes, params: &Params) -> Result<Attributes> {
    let mut attributes = old.clone();
    for entry in params.required_list("Attributes")? {
        let (key, value) = (entry.require("Key")?, entry.raw("Value").unwrap_or_default());
        let known = schema.iter().find(|(known, ..)| *known == key);
        let valid = match known.ok_or_else(|| entry.invalid("Key", "is not recognized"))?.2 {
            Allowed::Text => true,
            Allowed::UpTo(most) => value.parse().is_ok_and(|number: u32| number <= most),
            Allowed::OneOf(values) => values.contains(&value),
        };
        ensure!(valid, "ValidationError", "The value '{value}' is not allowed for '{key}'");
        attributes.insert(key.to_owned(), value.to_owned());
    }
    Ok(attributes)
}

fn render(attributes: &Attributes) -> Vec<Xml> {
    vec![render_pairs("Attributes", attributes)]
}
