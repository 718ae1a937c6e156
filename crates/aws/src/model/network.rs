//! A Network Load Balancer and its target groups.

use std::collections::{BTreeMap, BTreeSet};

use super::{Arn, Frame, HealthCheck, InstanceId, Protocol, Tags, TargetAttributes, VpcId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    pub frame: Frame,
    pub arn: Arn,
    /// AWS has given up provisioning it.
    pub failed: bool,
    /// By the port that clients use.
    pub listeners: BTreeMap<u16, NetworkListener>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkListener {
    pub arn: Arn,
    pub front: Front,
    pub target_group: Option<Arn>,
    /// `None` until read.
    pub tags: Option<Tags>,
}

/// The side of a listener that faces clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Front {
    pub protocol: Protocol,
    pub certificate: Option<String>,
    /// When writing, `None` leaves the choice to AWS.
    pub ssl_policy: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetGroup {
    pub arn: Arn,
    pub protocol: Protocol,
    pub port: u16,
    pub health_check: HealthCheck,
    pub load_balancers: Vec<Arn>,
    pub vpc: Option<VpcId>,
    /// Draining targets count as absent.
    pub targets: BTreeSet<Target>,
    /// `None` until read.
    pub attributes: Option<TargetAttributes>,
    /// `None` until read.
    pub tags: Option<Tags>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub instance: InstanceId,
    /// `None` is the group's own port, the only one we register.
    pub port_override: Option<u16>,
}

impl From<&InstanceId> for Target {
    fn from(instance: &InstanceId) -> Self {
        Self { instance: instance.clone(), port_override: None }
    }
}
