//! Security groups, rules, filters, paging and routes.

use std::time::Duration;

use evenkeel_sim::{Api, Lag, snapshot::InstanceState};

use crate::world::{World, numbered};

fn tcp_rule(group: &str, cidrs: &[&str]) -> String {
    let sources = numbered("IpPermissions.1.IpRanges.#.CidrIp", cidrs);
    let at = "IpPermissions.1";
    format!("GroupId={group}&{at}.IpProtocol=tcp&{at}.FromPort=80&{at}.ToPort=80&{sources}")
}

fn group_rule(group: &str, source: &str) -> String {
    format!(
        "GroupId={group}&IpPermissions.1.IpProtocol=-1&IpPermissions.1.Groups.1.GroupId={source}"
    )
}

async fn authorize(world: &World, params: &str) -> String {
    world.ec2("AuthorizeSecurityGroupIngress", params).await.code()
}

fn rule_count(world: &World, group: &str) -> usize {
    world.sim.snapshot().security_groups[group].rules.len()
}

#[tokio::test(start_paused = true)]
async fn rules_are_normalised_and_read_back_merged() {
    let world = World::new();
    let group = world.create_group("web").await.get("groupId");
    assert_eq!(authorize(&world, &tcp_rule(&group, &["10.1.2.3/16"])).await, "ok");
    assert_eq!(
        authorize(&world, &tcp_rule(&group, &["10.2.0.0/16"]).replace("=tcp", "=6")).await,
        "ok"
    );
    let reply = world.ec2("DescribeSecurityGroups", &format!("GroupId.1={group}")).await;
    assert_eq!(reply.all("ipProtocol"), ["tcp", "-1"]);
    assert_eq!(reply.all("cidrIp"), ["10.1.0.0/16", "10.2.0.0/16", "0.0.0.0/0"]);
}

#[tokio::test(start_paused = true)]
async fn one_existing_or_missing_rule_fails_the_whole_call() {
    let world = World::new();
    let group = world.create_group("web").await.get("groupId");
    let described =
        tcp_rule(&group, &["10.1.0.0/16"]) + "&IpPermissions.1.IpRanges.1.Description=mine";
    assert_eq!(authorize(&world, &described).await, "ok");
    let both = tcp_rule(&group, &["10.2.0.0/16", "10.1.0.0/16"]);
    assert_eq!(authorize(&world, &both).await, "InvalidPermission.Duplicate");
    assert_eq!(
        world.ec2("RevokeSecurityGroupIngress", &both).await.code(),
        "InvalidPermission.NotFound"
    );
    assert_eq!(rule_count(&world, &group), 1);

    world.sim.configure(|settings| settings.assumptions.atomic_authorize = false);
    assert_eq!(authorize(&world, &both).await, "InvalidPermission.Duplicate");
    world.ec2("RevokeSecurityGroupIngress", &both).await.ok();
    assert_eq!(rule_count(&world, &group), 0);
}

#[tokio::test(start_paused = true)]
async fn malformed_rules_and_names_are_refused() {
    let world = World::new();
    let group = world.create_group("web").await.get("groupId");
    let good = tcp_rule(&group, &["10.1.0.0/16"]);
    for params in [
        good.replace("=tcp", "=tls"),
        good.replace("FromPort=80", "FromPort=81"),
        good.clone() + "&IpPermissions.1.IpRanges.1.Description=it's",
        tcp_rule(&group, &["::/0"]),
        tcp_rule(&group, &["10.1.0.0/16", "10.1.0.1/16"]),
    ] {
        assert_eq!(authorize(&world, &params).await, "InvalidParameterValue", "{params}");
    }
    for name in ["sg-web", "caf%C3%A9", &"x".repeat(256)] {
        assert_eq!(world.create_group(name).await.code(), "InvalidParameterValue", "{name}");
    }
    assert_eq!(world.ec2("RunInstances", "").await.code(), "InvalidAction");
}

#[tokio::test(start_paused = true)]
async fn the_rule_quota_counts_each_family_and_a_prefix_list_by_its_size() {
    let world = World::new();
    let group = world.create_group("web").await.get("groupId");
    let bare = tcp_rule(&group, &[]);
    let list = format!(
        "{bare}&IpPermissions.1.PrefixListIds.1.PrefixListId={}",
        world.sim.add_prefix_list(59)
    );
    assert_eq!(authorize(&world, &list).await, "ok");
    assert_eq!(authorize(&world, &group_rule(&group, &group)).await, "ok");
    assert_eq!(
        authorize(&world, &tcp_rule(&group, &["10.1.0.0/16"])).await,
        "RulesPerSecurityGroupLimitExceeded"
    );
    assert_eq!(
        authorize(&world, &format!("{bare}&IpPermissions.1.Ipv6Ranges.1.CidrIpv6=::/0")).await,
        "ok"
    );
}

#[tokio::test(start_paused = true)]
async fn a_group_that_another_refers_to_cannot_be_deleted() {
    let world = World::new();
    let group = world.create_group("web").await.get("groupId");
    let rule = group_rule(&world.account.node_security_group, &group);
    assert_eq!(authorize(&world, &rule).await, "ok");
    let filter = format!("Filter.1.Name=ip-permission.group-id&Filter.1.Value.1={group}");
    assert_eq!(world.ec2("DescribeSecurityGroups", &filter).await.all("groupName"), ["nodes.prod"]);
    assert_eq!(
        world.ec2("DeleteSecurityGroup", &format!("GroupId={group}")).await.code(),
        "DependencyViolation"
    );
    world.ec2("RevokeSecurityGroupIngress", &rule).await.ok();
    world.ec2("DeleteSecurityGroup", &format!("GroupId={group}")).await.ok();
}

#[tokio::test(start_paused = true)]
async fn filters_take_wildcards_and_escapes() {
    let world = World::new();
    for name in ["web", "webs", "web*", "website"] {
        world.create_group(name).await.ok();
    }
    let cases: [(_, &[_]); 5] = [
        ("web", &["web"]),
        ("web?", &["web", "web*", "webs"]),
        ("w*s*", &["webs", "website"]),
        ("web\\*", &["web*"]),
        ("WEB", &[]),
    ];
    for (pattern, expected) in cases {
        let filter = format!("Filter.1.Name=group-name&Filter.1.Value.1={pattern}");
        let mut names = world.ec2("DescribeSecurityGroups", &filter).await.ok().all("groupName");
        names.sort();
        assert_eq!(names, expected, "{pattern}");
    }
    let unknown =
        world.ec2("DescribeSecurityGroups", "Filter.1.Name=colour&Filter.1.Value.1=red").await;
    assert_eq!(unknown.code(), "InvalidParameterValue");
}

#[tokio::test(start_paused = true)]
async fn an_unknown_instance_fails_a_read_by_id_but_not_one_by_filter() {
    let world = World::new();
    let ids = [world.nodes(1).remove(0), "i-0123456789abcdef0".to_owned()];
    let by_id = numbered("InstanceId.#", &ids);
    assert_eq!(world.ec2("DescribeInstances", &by_id).await.code(), "InvalidInstanceID.NotFound");
    assert_eq!(
        world.ec2("DescribeInstances", &(by_id + "&MaxResults=5")).await.code(),
        "InvalidParameterCombination"
    );
    let filter = |count| {
        format!(
            "Filter.1.Name=instance-id&{}",
            numbered("Filter.1.Value.#", ids.iter().cycle().take(count))
        )
    };
    assert_eq!(world.ec2("DescribeInstances", &filter(200)).await.all("reservationId").len(), 1);
    assert_eq!(world.ec2("DescribeInstances", &filter(201)).await.code(), "FilterLimitExceeded");
}

#[tokio::test(start_paused = true)]
async fn pages_may_be_short_and_together_hold_everything_once() {
    let world = World::new();
    world.nodes(7);
    world.sim.configure(|settings| settings.short_pages = Some(3));
    let (mut pages, mut token) = (Vec::new(), Some(String::new()));
    while let Some(next) = token {
        let reply =
            world.ec2("DescribeInstances", &format!("MaxResults=1000&NextToken={next}")).await;
        pages.push(reply.all("reservationId"));
        token = reply.all("nextToken").pop();
    }
    assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [3, 3, 1]);
    assert!(pages.concat().is_sorted_by(|a, b| a < b));
}

#[tokio::test(start_paused = true)]
async fn a_route_to_a_terminated_instance_is_a_blackhole_that_still_takes_the_destination() {
    let world = World::new();
    let (nodes, table) = (world.nodes(2), &world.account.private_route_table);
    let route = |node: &str| {
        format!("RouteTableId={table}&DestinationCidrBlock=100.96.0.0/24&InstanceId={node}")
    };
    world.ec2("CreateRoute", &route(&nodes[0])).await.ok();
    world.sim.set_instance_state(&nodes[0], InstanceState::Terminated).unwrap();
    let tables =
        world.sim.act(Api::Ec2, "DescribeRouteTables", &[("RouteTableId.1", table)]).unwrap();
    assert!(tables.texts("state").contains(&"blackhole"));
    assert_eq!(world.ec2("CreateRoute", &route(&nodes[1])).await.code(), "RouteAlreadyExists");
    world.ec2("DeleteRoute", &route("")).await.ok();
    assert_eq!(world.ec2("DeleteRoute", &route("")).await.code(), "InvalidRoute.NotFound");
}

#[tokio::test(start_paused = true)]
async fn an_instance_shows_every_interface_and_can_be_made_to_show_less() {
    let world = World::new();
    let id = &world.nodes(1)[0];
    let by_id = format!("InstanceId.1={id}");
    world.sim.attach_interface(id, 1, &["2001:db8::1".parse().unwrap()]).unwrap();
    world.sim.omit_from_instance(id, &["instanceType"]).unwrap();
    let reply = world.ec2("DescribeInstances", &by_id).await;
    assert_eq!(reply.all("deviceIndex"), ["1", "0"]);
    assert_eq!(reply.all("ipv6Address"), ["2001:db8::1"]);
    assert_eq!(reply.all("instanceType"), [""; 0]);

    world.sim.set_instance_listed(id, false).unwrap();
    assert_eq!(world.ec2("DescribeInstances", &by_id).await.code(), "InvalidInstanceID.NotFound");
    assert_eq!(world.ec2("DescribeInstances", "").await.ok().all("instanceId"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn reads_lag_behind_the_creation_and_deletion_of_a_route() {
    let (world, lag) = (World::new(), Duration::from_secs(5));
    world.sim.configure(|settings| settings.lag = Lag::fixed(lag));
    let table = &world.account.private_route_table;
    let route = format!("RouteTableId={table}&DestinationCidrBlock=100.96.0.0/24");
    let is_shown = async || {
        world.ec2("DescribeRouteTables", "").await.all("gatewayId").contains(&"vgw-1".to_owned())
    };
    world.ec2("CreateRoute", &format!("{route}&GatewayId=vgw-1")).await.ok();
    assert!(!is_shown().await);
    tokio::time::sleep(lag).await;
    assert!(is_shown().await);
    world.ec2("DeleteRoute", &route).await.ok();
    assert!(is_shown().await);
    tokio::time::sleep(lag).await;
    assert!(!is_shown().await);
}
