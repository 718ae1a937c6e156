//! The cloud config's keys for the Node controllers.

use regex_lite::Regex;

use super::{ConfigError, Keys};
use crate::model::{IpFamily, RouteTableId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSettings {
    /// In the order in which a Node's addresses are listed.
    pub ip_families: Vec<IpFamily>,
    pub route_table: Option<RouteTableId>,
    pub topology_types: TypePattern,
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self {
            ip_families: vec![IpFamily::V4],
            route_table: None,
            topology_types: TypePattern(None),
        }
    }
}

impl NodeSettings {
    /// `families` holds each occurrence of the one key that is meant to be repeated.
    pub(super) fn read(global: &Keys, families: &[Keys]) -> Result<Self, ConfigError> {
        let mut ip_families = Vec::new();
        for keys in families {
            let family =
                keys.parse("NodeIPFamilies", "ipv4 or ipv6; repeat the key for both", |text| {
                    let known = [("ipv4", IpFamily::V4), ("ipv6", IpFamily::V6)];
                    known
                        .into_iter()
                        .find(|(name, _)| name.eq_ignore_ascii_case(text))
                        .map(|(_, family)| family)
                })?;
            ip_families.extend(family.filter(|family| !ip_families.contains(family)));
        }
        let pattern = global.parse(
            "SupportedTopologyInstanceTypePattern",
            "a regular expression",
            |text| Regex::new(text).ok(),
        )?;
        Ok(Self {
            ip_families: if ip_families.is_empty() {
                Self::default().ip_families
            } else {
                ip_families
            },
            route_table: global.id("RouteTableID", "rtb-")?,
            topology_types: TypePattern(pattern),
        })
    }
}

/// The instance types that are not initialised without their topology labels.
#[derive(Clone, Debug)]
pub struct TypePattern(Option<Regex>);

impl TypePattern {
    /// By default the HPC, Trainium and P families.
    pub fn is_match(&self, instance_type: &str) -> bool {
        let in_family = |family| {
            instance_type
                .strip_prefix(family)
                .is_some_and(|rest: &str| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        self.0.as_ref().map_or_else(
            || ["hpc", "trn", "p"].into_iter().any(in_family),
            |pattern| pattern.is_match(instance_type),
        )
    }
}

impl PartialEq for TypePattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Regex::as_str) == other.0.as_ref().map(Regex::as_str)
    }
}

impl Eq for TypePattern {}
