//! What follows from the region's name: its partition, DNS suffixes and zones.

use std::{collections::BTreeMap, net::Ipv4Addr};

use super::ACCOUNT_ID;
use crate::snapshot::ZoneType;

pub(crate) struct Region {
    pub name: String,
    pub zones: BTreeMap<String, Zone>,
}

pub(crate) struct Zone {
    pub name: String,
    pub id: String,
    pub kind: ZoneType,
}

impl Region {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), zones: BTreeMap::new() }
    }

    pub fn partition(&self) -> &'static str {
        match &self.name {
            name if name.starts_with("cn-") => "aws-cn",
            name if name.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        }
    }

    pub fn domain(&self) -> &'static str {
        if self.partition() == "aws-cn" { "amazonaws.com.cn" } else { "amazonaws.com" }
    }

    pub fn arn(&self, service: &str, resource: &str) -> String {
        format!("arn:{}:{service}:{}:{ACCOUNT_ID}:{resource}", self.partition(), self.name)
    }

    pub fn private_dns_name(&self, address: Ipv4Addr) -> String {
        match self.name.as_str() {
            "us-east-1" => format!("ip-{}.ec2.internal", dashed(address)),
            region => format!("ip-{}.{region}.compute.internal", dashed(address)),
        }
    }

    pub fn public_dns_name(&self, address: Ipv4Addr) -> String {
        match self.name.as_str() {
            "us-east-1" => format!("ec2-{}.compute-1.amazonaws.com", dashed(address)),
            region => format!("ec2-{}.{region}.compute.{}", dashed(address), self.domain()),
        }
    }

    /// Does nothing if the zone exists. The first zone of `eu-west-1` gets the id `euw1-az1`.
    pub fn add_zone(&mut self, name: &str, kind: ZoneType) {
        let (area, rest) = self.name.split_once('-').unwrap_or((&self.name, ""));
        let initials: String = rest.split('-').filter_map(|word| word.chars().next()).collect();
        let id = format!("{area}{initials}-az{}", self.zones.len() + 1);
        self.zones.entry(name.to_owned()).or_insert_with(|| Zone {
            name: name.to_owned(),
            id,
            kind,
        });
    }

    pub fn zone_id(&self, name: &str) -> &str {
        self.zones.get(name).map_or("", |zone| &zone.id)
    }
}

fn dashed(address: Ipv4Addr) -> String {
    address.to_string().replace('.', "-")
}
