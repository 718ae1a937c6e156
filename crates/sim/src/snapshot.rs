//! The account's true state as plain data, with no lag and no timestamps.
//!
//! Ids depend only on the seed and on how many of their kind came before. Two accounts with one seed and the same
//! fixtures therefore agree on those ids, while the ids of what a controller made depend on its order of work.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use serde::Serialize;

pub type Tags = BTreeMap<String, String>;
pub type Attributes = BTreeMap<String, String>;

/// Load balancers and target groups are keyed by name, everything else by id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Snapshot {
    pub classic_load_balancers: BTreeMap<String, ClassicLoadBalancer>,
    pub network_load_balancers: BTreeMap<String, NetworkLoadBalancer>,
    pub target_groups: BTreeMap<String, TargetGroup>,
    pub security_groups: BTreeMap<String, SecurityGroup>,
    pub instances: BTreeMap<String, Instance>,
    pub subnets: BTreeMap<String, Subnet>,
    pub route_tables: BTreeMap<String, RouteTable>,
    /// The interfaces of load balancers, lingering ones included.
    pub interfaces: BTreeMap<String, Interface>,
}

impl Snapshot {
    pub fn target_group_by_arn(&self, arn: &str) -> Option<&TargetGroup> {
        self.target_groups.values().find(|group| group.arn == arn)
    }

    pub fn security_group_by_name(&self, name: &str) -> Option<&SecurityGroup> {
        self.security_groups.values().find(|group| group.name == name)
    }
}

/// Declares an enum whose variants have a spelling on the wire.
macro_rules! spelled {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub enum $name { $(#[serde(rename = $text)] $variant),+ }

        impl $name {
            /// As AWS spells it.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text),+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = ();

            fn from_str(text: &str) -> Result<Self, ()> {
                match text { $($text => Ok(Self::$variant),)+ _ => Err(()) }
            }
        }
    };
}

spelled!(Scheme { InternetFacing = "internet-facing", Internal = "internal" });
spelled!(
    /// Of a listener, a target group or a health check, in either ELB API.
    Protocol { Tcp = "TCP", Udp = "UDP", TcpUdp = "TCP_UDP", Tls = "TLS", Ssl = "SSL", Http = "HTTP", Https = "HTTPS" }
);
spelled!(NlbState { Provisioning = "provisioning", Active = "active" });
spelled!(TargetType { Instance = "instance", Ip = "ip" });
spelled!(TargetState { Initial = "initial", Healthy = "healthy", Unused = "unused", Draining = "draining" });
spelled!(ZoneType {
    AvailabilityZone = "availability-zone",
    LocalZone = "local-zone",
    WavelengthZone = "wavelength-zone",
});
spelled!(InstanceState {
    Pending = "pending",
    Running = "running",
    ShuttingDown = "shutting-down",
    Terminated = "terminated",
    Stopping = "stopping",
    Stopped = "stopped",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ClassicLoadBalancer {
    pub name: String,
    pub dns_name: String,
    pub scheme: Scheme,
    pub vpc_id: String,
    pub subnets: BTreeSet<String>,
    pub security_groups: BTreeSet<String>,
    /// By front port.
    pub listeners: BTreeMap<u16, ClassicListener>,
    /// By name.
    pub policies: BTreeMap<String, Policy>,
    /// Policy names by instance port.
    pub backend_policies: BTreeMap<u16, BTreeSet<String>>,
    pub health_check: ClassicHealthCheck,
    /// Keyed as on the wire: `CrossZoneLoadBalancing.Enabled`, `ConnectionSettings.IdleTimeout`.
    pub attributes: Attributes,
    pub instances: BTreeSet<String>,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ClassicListener {
    pub protocol: Protocol,
    pub instance_protocol: Protocol,
    pub instance_port: u16,
    pub certificate: Option<String>,
    pub policies: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Policy {
    pub type_name: String,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ClassicHealthCheck {
    /// Such as `TCP:30080` or `HTTP:10256/healthz`.
    pub target: String,
    pub interval: u32,
    pub timeout: u32,
    pub healthy_threshold: u32,
    pub unhealthy_threshold: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NetworkLoadBalancer {
    pub name: String,
    pub arn: String,
    pub dns_name: String,
    pub scheme: Scheme,
    pub state: NlbState,
    pub vpc_id: String,
    /// By subnet id.
    pub subnets: BTreeMap<String, SubnetMapping>,
    pub security_groups: BTreeSet<String>,
    /// By port.
    pub listeners: BTreeMap<u16, Listener>,
    pub attributes: Attributes,
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SubnetMapping {
    pub allocation_id: Option<String>,
    pub private_ipv4_address: Option<Ipv4Addr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Listener {
    pub arn: String,
    pub load_balancer_arn: String,
    pub port: u16,
    pub protocol: Protocol,
    pub target_group_arn: String,
    pub certificate: Option<String>,
    pub ssl_policy: Option<String>,
    pub alpn_policy: Option<String>,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TargetGroup {
    pub name: String,
    pub arn: String,
    pub protocol: Protocol,
    pub port: u16,
    pub vpc_id: String,
    pub target_type: TargetType,
    /// The load balancer whose listeners forward to it.
    pub load_balancer_arn: Option<String>,
    pub health_check: HealthCheck,
    pub attributes: Attributes,
    /// In order of id and port, draining ones included.
    pub targets: Vec<Target>,
    pub tags: Tags,
}

impl TargetGroup {
    /// The ids of the targets that are not draining.
    pub fn registered(&self) -> BTreeSet<String> {
        self.targets
            .iter()
            .filter(|target| target.state != TargetState::Draining)
            .map(|t| t.id.clone())
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HealthCheck {
    pub protocol: Protocol,
    /// A number or `traffic-port`.
    pub port: String,
    pub path: Option<String>,
    pub matcher: Option<String>,
    pub interval: u32,
    pub timeout: u32,
    pub healthy_threshold: u32,
    pub unhealthy_threshold: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Target {
    pub id: String,
    pub port: u16,
    pub state: TargetState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SecurityGroup {
    pub id: String,
    pub name: String,
    pub description: String,
    pub vpc_id: String,
    /// Ingress. Egress always allows everything.
    pub rules: BTreeSet<Rule>,
    pub tags: Tags,
}

/// One source of one permission.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Rule {
    /// `tcp`, `udp`, `icmp`, `icmpv6`, another protocol's number, or `-1` for all.
    pub protocol: String,
    /// The first port, or the ICMP type. `None` where the protocol has neither.
    pub from_port: Option<i32>,
    /// The last port, or the ICMP code.
    pub to_port: Option<i32>,
    pub source: Source,
    pub description: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Source {
    Cidr(IpNet),
    Group(String),
    PrefixList(String),
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cidr(cidr) => cidr.fmt(f),
            Self::Group(id) | Self::PrefixList(id) => id.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Instance {
    pub id: String,
    pub instance_type: String,
    pub state: InstanceState,
    pub zone: String,
    pub vpc_id: String,
    pub subnet_id: String,
    pub interface_id: String,
    pub mac: String,
    pub private_ip: Ipv4Addr,
    pub private_dns_name: String,
    pub public_ip: Option<Ipv4Addr>,
    pub security_groups: BTreeSet<String>,
    pub source_dest_check: bool,
    /// What `DescribeInstanceTopology` reports, from the top layer down.
    pub network_nodes: Vec<String>,
    pub tags: Tags,
    /// The first interface's secondary IPv4 addresses, and its IPv6 addresses.
    pub other_addresses: Vec<IpAddr>,
    /// In the order in which they were attached.
    pub other_interfaces: Vec<AttachedInterface>,
    /// Whether `DescribeInstances` shows it.
    pub listed: bool,
    /// The elements that `DescribeInstances` leaves out of it.
    pub omitted: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct AttachedInterface {
    pub id: String,
    pub device_index: u8,
    pub private_ip: Ipv4Addr,
    pub other_addresses: Vec<IpAddr>,
}

impl Instance {
    /// The `spec.providerID` of its Node.
    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Subnet {
    pub id: String,
    pub vpc_id: String,
    pub zone: String,
    pub cidr: Ipv4Net,
    pub free_addresses: u32,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RouteTable {
    pub id: String,
    pub vpc_id: String,
    /// The main table serves the subnets that no table lists.
    pub main: bool,
    pub subnets: BTreeSet<String>,
    pub routes: BTreeMap<IpNet, RouteTarget>,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum RouteTarget {
    /// `local` or an internet gateway.
    Gateway(String),
    NatGateway(String),
    /// A blackhole unless the instance is running.
    Instance(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Interface {
    pub id: String,
    /// `ELB <name>`, `ELB net/<name>/<id>` or `Fargate`.
    pub description: String,
    pub subnet_id: String,
    pub private_ip: Ipv4Addr,
    pub allocation_id: Option<String>,
    pub security_groups: BTreeSet<String>,
    /// Its load balancer has gone or has left the subnet.
    pub lingering: bool,
}
