//! Where a load balancer is placed, and its addresses there.

use evenkeel_sim::snapshot::ZoneType;
use evenkeel_sim::{InstanceSpec, SubnetSpec};

use crate::prelude::*;

const ROLE: &str = "kubernetes.io/role/elb";

fn public_subnet(world: &World, zone: &str) -> SubnetSpec {
    SubnetSpec::new(&world.account.vpc_id, format!("eu-west-1{zone}")).public()
}

/// The subnets that a new public load balancer gets.
async fn discovered(world: &World, kind: Kind) -> BTreeSet<String> {
    world.restart().await;
    let web = world.create(kind.web()).await;
    let subnets = world.balancer(&web).subnets;
    world.remove(&web).await;
    subnets
}

fn mappings(world: &World, web: &Service) -> Vec<evenkeel_sim::snapshot::SubnetMapping> {
    let nlb = &world.aws.snapshot().network_load_balancers[&web.balancer_name()];
    let subnets = world.account.public_subnets.iter().chain(&world.account.private_subnets);
    subnets.filter_map(|id| nlb.subnets.get(id).cloned()).collect()
}

#[tokio::test(start_paused = true)]
async fn discovery_prefers_the_role_tag_then_the_cluster_tag_then_the_smallest_id() {
    for kind in KINDS {
        let world = World::running();
        let mut rivals =
            [(); 3].map(|()| world.aws.add_subnet(public_subnet(&world, "d")).unwrap());
        rivals.sort();
        let with = |subnet| set(world.account.public_subnets.iter().chain([subnet]));
        assert_eq!(discovered(&world, kind).await, with(&rivals[0]));
        world.tag(&rivals[1], &world.account.cluster_tag(), "shared");
        assert_eq!(discovered(&world, kind).await, with(&rivals[1]));
        world.tag(&rivals[2], ROLE, "");
        assert_eq!(discovered(&world, kind).await, with(&rivals[2]));
    }
}

#[tokio::test(start_paused = true)]
async fn discovery_skips_private_foreign_and_local_zone_subnets() {
    for kind in KINDS {
        let world = World::running();
        for spec in [
            SubnetSpec::new(&world.account.vpc_id, "eu-west-1d").tag(ROLE, "1"),
            public_subnet(&world, "e").tag("kubernetes.io/cluster/other", "owned"),
            public_subnet(&world, "-ham-1a").zone_type(ZoneType::LocalZone),
            SubnetSpec::new(world.aws.add_vpc().unwrap(), "eu-west-1f").public(),
        ] {
            world.aws.add_subnet(spec).unwrap();
        }
        assert_eq!(discovered(&world, kind).await, set(&world.account.public_subnets));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_subnet_is_skipped_at_creation() {
    for kind in KINDS {
        let world = World::running();
        world.aws.add_subnet(public_subnet(&world, "d").tag(ROLE, "1").free_addresses(3)).unwrap();
        let roomy = world.aws.add_subnet(public_subnet(&world, "d")).unwrap();
        let expected = set(world.account.public_subnets.iter().chain([&roomy]));
        assert_eq!(discovered(&world, kind).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn with_only_other_clusters_subnets_an_internal_load_balancer_takes_the_configured_one() {
    let world = World::running();
    let account = &world.account;
    for subnet in account.public_subnets.iter().chain(&account.private_subnets) {
        world.untag(subnet, &account.cluster_tag());
        world.tag(subnet, "kubernetes.io/cluster/other", "owned");
    }
    let public = world.apply(Classic.numbered(1));
    let internal = world.create(Network.web().with("internal", "true")).await;
    assert_eq!(world.balancer(&internal).subnets, set([&account.private_subnets[0]]));
    assert!(world.find_balancer(&public).is_none());
    world.assert_warned(&public, &["subnet"]);
}

#[tokio::test(start_paused = true)]
async fn an_existing_load_balancer_does_not_move_to_a_subnet_that_now_ranks_higher() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        world.untag(&world.account.public_subnets[0], ROLE);
        world.aws.add_subnet(public_subnet(&world, "a").tag(ROLE, "1")).unwrap();
        world.assert_quiet_restart().await;
        world.assert_healthy(&web);
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_in_a_zone_without_the_load_balancer_get_a_warning_that_says_how_to_add_it() {
    for kind in KINDS {
        let world = World::running();
        world.grant(&["SetSubnets"]);
        let web = world.create(kind.web().ranges(&[OFFICE])).await;
        let subnet = world.aws.add_subnet(public_subnet(&world, "d")).unwrap();
        world.add_node_on(InstanceSpec { subnet_id: subnet.clone(), ..world.ordinary_instance() });
        world.await_check().await;
        assert_eq!(world.balancer(&web).subnets.len(), 3);
        world.assert_warned(&web, &["NodesUnreachable", "eu-west-1d", "aws-load-balancer-subnets"]);

        let all = format!("{},{subnet}", world.account.public_subnets.join(","));
        world.update(&web, |it| it.with("subnets", &all)).await;
        assert_eq!(world.balancer(&web).subnets, set(all.split(',')));
        world.assert_serving(&web);
        assert!(world.condition(&web, "Degraded").is_none_or(|it| !it.contains("eu-west-1d")));
    }
}

#[tokio::test(start_paused = true)]
async fn the_annotation_names_subnets_by_id_or_name_and_can_be_edited() {
    for kind in KINDS {
        let world = World::running();
        world.grant(&["SetSubnets"]);
        let [a, b, c] = &world.account.public_subnets;
        let other_a =
            &world.aws.add_subnet(public_subnet(&world, "a").tag("Name", "edge a")).unwrap();
        let web = world.apply(kind.web().ranges(&[OFFICE]));
        for (value, subnets) in [
            (Some(format!("{b}, edge a")), set([other_a, b])),
            (Some(format!("{a},{b},{c}")), set([a, b, c])),
            (Some(format!("{a},{b}")), set([a, b])),
            (None, set([a, b, c])),
            (Some(format!("{a},{b}")), set([a, b])),
        ] {
            world.update(&web, |it| it.set("subnets", value.as_deref())).await;
            assert_eq!(world.balancer(&web).subnets, subnets, "{value:?}");
            world.assert_serving(&web);
            world.assert_quiet_restart().await;
        }
        let health_rules = world.node_rules().iter().filter(|rule| rule.contains("health")).count();
        assert_eq!(health_rules, kind.either(0, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn changing_an_nlbs_subnets_under_the_go_policy_names_the_permission() {
    let world = World::running();
    let subnets = &world.account.public_subnets;
    let web = world.create(Network.web().with("subnets", &subnets[..2].join(","))).await;
    world.update(&web, |it| it.with("subnets", &subnets.join(",")).ports(TWO_PORTS)).await;
    world.assert_warned(&web, &["elasticloadbalancing:SetSubnets"]);
    assert_eq!(world.balancer(&web).listeners.len(), 2);
    world.assert_serving(&web);
}

#[tokio::test(start_paused = true)]
async fn a_subnet_name_is_text_and_never_a_pattern() {
    for kind in KINDS {
        let world = World::running();
        world.tag(&world.account.public_subnets[0], "Name", "edge-a");
        world.tag(&world.account.public_subnets[1], "Name", "edge-*");
        let nowhere = world.apply(kind.numbered(1).with("subnets", "edge-?"));
        let web = world.create(kind.web().with("subnets", "edge-*")).await;
        assert_eq!(world.balancer(&web).subnets, set([&world.account.public_subnets[1]]));
        assert!(world.find_balancer(&nowhere).is_none());
        world.assert_warned(&nowhere, &["subnets", "edge-?"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_subnet_that_does_not_exist_is_named_and_the_load_balancer_stays() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        let value = format!("{},subnet-0123456789abcdef0", world.account.public_subnets[0]);
        world.update(&web, |it| it.with("subnets", &value)).await;
        world.assert_warned(&web, &["subnets", "subnet-0123456789abcdef0"]);
        world.add_node();
        sleep(PROMPTLY).await;
        assert_eq!(world.balancer(&web).subnets.len(), 3);
        world.assert_serving(&web);
    }
}

#[tokio::test(start_paused = true)]
async fn elastic_ips_pair_with_subnets_in_the_order_written() {
    let world = World::running();
    let [a, b, c] = &world.account.public_subnets;
    let ips = [(); 3].map(|()| world.aws.add_elastic_ip());
    let manifest = Network.web().with("subnets", &format!("{c},{a},{b}"));
    let web = world.create(manifest.with("eip-allocations", &ips.join(","))).await;
    let attached: Vec<_> =
        mappings(&world, &web).into_iter().filter_map(|it| it.allocation_id).collect();
    assert_eq!(attached, [&*ips[1], &ips[2], &ips[0]]);
    world.assert_quiet_restart().await;
}

#[tokio::test(start_paused = true)]
async fn elastic_ips_pair_with_discovered_subnets_by_zone_and_are_fixed_at_creation() {
    let world = World::running();
    let mut ips = [(); 3].map(|()| world.aws.add_elastic_ip());
    let web = world.create(Network.web().with("eip-allocations", &ips.join(","))).await;
    let attached: Vec<_> =
        mappings(&world, &web).into_iter().filter_map(|it| it.allocation_id).collect();
    assert_eq!(attached, ips);
    world.assert_healthy(&web);

    let mark = world.mark();
    ips[0] = world.aws.add_elastic_ip();
    world.update(&web, |it| it.with("eip-allocations", &ips.join(","))).await;
    world.assert_warned(&web, &["SettingNotApplied", "eip-allocations"]);
    world.update(&web, |it| it.without("eip-allocations")).await;
    world.assert_no_aws_writes(mark);
}

#[tokio::test(start_paused = true)]
async fn a_successor_gets_the_elastic_ips_once_aws_has_let_go_of_them() {
    let world = World::running();
    let ips = [(); 3].map(|()| world.aws.add_elastic_ip()).join(",");
    let old = world.create(Network.web().with("eip-allocations", &ips)).await;
    world.remove(&old).await;
    let new = world.apply(Network.web().with("eip-allocations", &ips));
    assert!(world.until_served(&new).await < CHECK_PERIOD);
}

#[tokio::test(start_paused = true)]
async fn private_addresses_pair_with_subnets_by_zone_and_are_fixed_at_creation() {
    const KEY: &str = "private-ipv4-addresses";
    let world = World::running();
    let wanted = ["10.0.48.200", "10.0.64.200", "10.0.80.200"];
    let web =
        world.create(Network.web().with("internal", "true").with(KEY, &wanted.join(","))).await;
    let given =
        mappings(&world, &web).into_iter().map(|it| it.private_ipv4_address.unwrap().to_string());
    assert_eq!(given.collect::<Vec<_>>(), wanted);
    world.assert_healthy(&web);
    world.assert_quiet_restart().await;

    let mark = world.mark();
    world.update(&web, |it| it.with(KEY, &wanted.join(",").replace("200", "201"))).await;
    world.assert_warned(&web, &["SettingNotApplied", KEY]);
    world.update(&web, |it| it.without(KEY)).await;
    world.assert_no_aws_writes(mark);
}

#[tokio::test(start_paused = true)]
async fn too_few_addresses_for_the_subnets_create_nothing() {
    let world = World::running();
    let web =
        world.create(Network.web().with("eip-allocations", &world.aws.add_elastic_ip())).await;
    world.assert_warned(&web, &["eip-allocations", "3"]);
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn an_emptied_list_moves_nothing() {
    for kind in KINDS {
        let world = World::running();
        world.grant(BEYOND_THE_POLICY);
        let internal = kind.web().with("internal", "true");
        let web =
            world.create(internal.with("subnets", &world.account.public_subnets.join(","))).await;
        let mark = world.mark();
        world.update(&web, |it| it.with("subnets", "")).await;
        world.assert_warned(&web, &["subnets", "expected"]);
        world.assert_no_aws_writes(mark);
    }
}
