//! EC2 merges rules that share ports into one permission. We only ever deal in single rules, so
//! that removing ours cannot remove a neighbour's.

use aws_sdk_ec2::types::{IpPermission, IpRange, Ipv6Range, PrefixListId, UserIdGroupPair};
use ipnet::IpNet;

use super::number;
use crate::model::{Permission, Purpose, Source, Traffic};

pub(super) fn from_sdk(merged: &IpPermission) -> Vec<(Permission, Purpose)> {
    let (from, to) = (merged.from_port(), merged.to_port());
    let traffic =
        match (merged.ip_protocol().unwrap_or_default(), number(from).filter(|_| from == to)) {
            ("-1", _) => Traffic::All,
            ("tcp" | "6", Some(port)) => Traffic::Tcp(port),
            ("udp" | "17", Some(port)) => Traffic::Udp(port),
            ("icmp" | "1", _) if (from, to) == (Some(3), Some(4)) => Traffic::PathMtu,
            (protocol, _) => Traffic::Other { protocol: protocol.into(), from, to },
        };
    let range = |cidr: Option<&str>| Some(Source::Range(cidr?.parse::<IpNet>().ok()?.trunc()));
    let v4 = merged.ip_ranges().iter().map(|r| (range(r.cidr_ip()), r.description()));
    let v6 = merged.ipv6_ranges().iter().map(|r| (range(r.cidr_ipv6()), r.description()));
    let groups = merged.user_id_group_pairs().iter();
    let groups = groups.map(|g| (g.group_id().map(|id| Source::Group(id.into())), g.description()));
    let lists = merged.prefix_list_ids().iter();
    let lists = lists
        .map(|l| (l.prefix_list_id().map(|id| Source::PrefixList(id.into())), l.description()));
    let rule = |(source, description): (Option<Source>, Option<&str>)| {
        Some((traffic.clone().from(source?), Purpose::parse(description.unwrap_or_default())))
    };
    v4.chain(v6).chain(groups).chain(lists).filter_map(rule).collect()
}

pub(super) fn to_sdk(permission: &Permission, description: Option<String>) -> IpPermission {
    let (protocol, from, to) = match &permission.traffic {
        Traffic::All => ("-1", None, None),
        Traffic::Tcp(port) => ("tcp", Some((*port).into()), Some((*port).into())),
        Traffic::Udp(port) => ("udp", Some((*port).into()), Some((*port).into())),
        Traffic::PathMtu => ("icmp", Some(3), Some(4)),
        Traffic::Other { protocol, from, to } => (protocol.as_str(), *from, *to),
    };
    let rule = IpPermission::builder().ip_protocol(protocol).set_from_port(from).set_to_port(to);
    let rule = match &permission.source {
        Source::Range(IpNet::V4(range)) => rule.ip_ranges(
            IpRange::builder().cidr_ip(range.to_string()).set_description(description).build(),
        ),
        Source::Range(IpNet::V6(range)) => rule.ipv6_ranges(
            Ipv6Range::builder().cidr_ipv6(range.to_string()).set_description(description).build(),
        ),
        Source::Group(group) => rule.user_id_group_pairs(
            UserIdGroupPair::builder().group_id(group).set_description(description).build(),
        ),
        Source::PrefixList(list) => rule.prefix_list_ids(
            PrefixListId::builder()
                .prefix_list_id(list.as_str())
                .set_description(description)
                .build(),
        ),
    };
    rule.build()
}
