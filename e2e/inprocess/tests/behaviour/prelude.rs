//! What every module of tests uses.

pub use std::collections::BTreeSet;
pub use std::time::Duration;

pub use evenkeel_inprocess::Kind::{Classic, Network};
pub use evenkeel_inprocess::*;
pub use evenkeel_sim::snapshot::InstanceState;
pub use evenkeel_sim::{Api, Lag, Match, Outcome, Quotas, StatusCode};
pub use serde_json::json;
pub use tokio::time::sleep;

pub const CERTIFICATE: &str = "arn:aws:acm:eu-west-1:123456789012:certificate/first";
pub const RENEWED: &str = "arn:aws:acm:eu-west-1:123456789012:certificate/second";
pub const TLS_1_2: &str = "ELBSecurityPolicy-TLS-1-2-2017-01";
pub const OFFICE: &str = "192.0.2.0/24";
pub const PARTNER: &str = "198.51.100.0/24";
pub const PUBLIC_RANGES: [&str; 3] = ["10.0.0.0/20", "10.0.16.0/20", "10.0.32.0/20"];
pub const MANAGED: &str = "NLBSecurityGroupMode = Managed";
pub const SHARED_PROBE: &str = "ClusterServiceLoadBalancerHealthProbeMode = Shared";
pub const TWO_PORTS: &[(u16, u16)] = &[(80, 30080), (443, 30443)];
/// Both kinds, and an NLB that has a security group.
pub const VARIANTS: [(Kind, &str); 3] = [(Classic, ""), (Network, ""), (Network, MANAGED)];
/// What the Go controller's policy lacks for some features.
pub const BEYOND_THE_POLICY: &[&str] = &[
    "DescribeTags",
    "DescribeTargetGroupAttributes",
    "ModifyTargetGroupAttributes",
    "RemoveTags",
    "SetLoadBalancerListenerSSLCertificate",
    "SetSubnets",
];
/// Ample for a few calls, and far too short for a periodic check to have done the work.
pub const PROMPTLY: Duration = Duration::from_secs(10);

pub fn set(items: impl IntoIterator<Item = impl Into<String>>) -> BTreeSet<String> {
    items.into_iter().map(Into::into).collect()
}

pub fn register(kind: Kind) -> &'static str {
    kind.either("RegisterInstancesWithLoadBalancer", "RegisterTargets")
}

pub fn deregister(kind: Kind) -> &'static str {
    kind.either("DeregisterInstancesFromLoadBalancer", "DeregisterTargets")
}

/// Fails matching calls with a server error.
pub fn break_calls(world: &World, calls: Match) {
    world.aws.fail(calls, StatusCode::INTERNAL_SERVER_ERROR, "InternalFailure");
}

/// The node rules that the Go controller gives an NLB with one client port and one source range.
pub fn nlb_rules(
    service: &Service,
    (node_port, range): (u16, &str),
    health_port: Option<u16>,
) -> BTreeSet<String> {
    let name = service.balancer_name();
    let health = health_port.into_iter().flat_map(|port| {
        PUBLIC_RANGES
            .map(|subnet| format!("tcp {port} {subnet} kubernetes.io/rule/nlb/health={name}"))
    });
    let client = format!("tcp {node_port} {range} kubernetes.io/rule/nlb/client={name}");
    set(health.chain([client, format!("icmp 3-4 {range} kubernetes.io/rule/nlb/mtu")]))
}

/// Takes one annotation through its values: the first at creation, the rest as edits. An empty
/// value removes it. After each, `read` must give what is expected, and the Service must be served
/// under its first address.
///
/// It all happens twice: on one controller, and with a restart after every step, which must write
/// nothing.
pub async fn follow_annotation(
    manifest: Manifest,
    key: &str,
    steps: &[(&str, &str)],
    read: impl Fn(&Balancer) -> String,
) {
    for restarts in [false, true] {
        let world = World::running();
        world.grant(BEYOND_THE_POLICY);
        let service = world.apply(manifest.clone());
        let mut address = None;
        for (value, expected) in steps {
            let value = Some(*value).filter(|value| !value.is_empty());
            world.update(&service, |it| it.set(key, value)).await;

            let balancer = world.balancer(&service);
            assert_eq!(read(&balancer), *expected, "{key}: {value:?}, restarts: {restarts}");
            assert_eq!(*address.get_or_insert(balancer.dns_name.clone()), balancer.dns_name);
            world.assert_serving(&service);
            let problem = world.condition(&service, "Degraded");
            assert!(problem.iter().all(|it| it.starts_with("DiffersFromGo")), "{problem:?}");
            if restarts {
                world.assert_quiet_restart().await;
            }
        }
    }
}
