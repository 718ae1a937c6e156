//! The node security group, which all Services share with each other and with strangers.

use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn a_stale_read_of_the_group_revokes_nothing_that_another_service_added() {
    let world = World::running();
    let first = world.create(Network.numbered(1).ranges(&[OFFICE])).await;
    let traffic = world.follow_traffic(&first, 80);
    let hold = world.aws.hold_reply(Match::action("DescribeSecurityGroups"));
    world.edit(&first, |it| it.ranges(&[OFFICE, PARTNER]));
    let second = world.apply(Network.numbered(2).ranges(&[OFFICE]));
    let third = world.apply(Classic.web());
    let mark = world.mark();
    sleep(PROMPTLY).await;
    hold.release();
    world.settle().await;

    world.assert_all_healthy(&[first, second, third]);
    assert_eq!(traffic().blocked, [""; 0]);
    assert!(!world.writes_since(mark).contains(&"RevokeSecurityGroupIngress".to_owned()));
    world.assert_quiet_restart().await;
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_keeps_a_shared_rule_until_it_knows_every_claim() {
    let world = World::configured(SHARED_PROBE);
    let first = world.create(Network.numbered(1)).await;
    let second = world.create(Network.numbered(2)).await;
    world.stop().await;

    let traffic = world.follow_traffic(&second, 80);
    world.aws.delay(Match::any().param(second.balancer_name()).times(3), Duration::from_secs(20));
    world.delete(&first);
    world.start();
    world.until_released(&first).await;
    world.settle().await;
    assert_eq!(traffic().blocked, [""; 0]);
    world.assert_healthy(&second);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_invalid_or_unreadable_keeps_its_rules_and_blocks_no_deletion() {
    for is_unreadable in [false, true] {
        let world = World::configured(SHARED_PROBE);
        let leaving = world.create(Network.numbered(1)).await;
        let broken = world.create(Network.numbered(2)).await;
        world.stop().await;
        if is_unreadable {
            break_calls(
                &world,
                Match::any().param(broken.balancer_name()).api(Api::ElbV2).always(),
            );
        } else {
            world.edit(&broken, |it| it.with("healthcheck-port", "none"));
        }
        world.start();
        world.remove(&leaving).await;
        world.settle().await;
        world.assert_serving(&broken);
        assert!(world.node_rules().iter().all(|rule| !rule.contains("31001")));
    }
}

#[tokio::test(start_paused = true)]
async fn the_rules_of_an_old_node_port_go_once_the_new_path_works() {
    let world = World::running();
    let web = world.create(Network.web().ranges(&[OFFICE])).await;
    assert_eq!(world.node_rules(), nlb_rules(&web, (30080, OFFICE), Some(30080)));

    let traffic = world.follow_traffic(&web, 80);
    world.update(&web, |it| it.ports(&[(80, 30081)])).await;
    assert_eq!(world.node_rules(), nlb_rules(&web, (30081, OFFICE), Some(30081)));
    assert_eq!((traffic().blocked, traffic().exposed), (vec![], vec![]));
    assert_eq!(world.aws.snapshot().target_groups.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_old_path_stays_while_the_new_rule_cannot_be_added() {
    let world = World::running();
    let web = world.create(Network.web().ranges(&[OFFICE])).await;
    let (rules, traffic) = (world.node_rules(), world.follow_traffic(&web, 80));
    break_calls(&world, Match::action("AuthorizeSecurityGroupIngress").always());
    world.update(&web, |it| it.ports(&[(80, 30081)])).await;
    assert_eq!(world.node_rules(), rules);
    world.assert_warned(&web, &["AuthorizeSecurityGroupIngress"]);

    world.aws.clear_faults();
    world.await_check().await;
    world.assert_healthy(&web);
    assert_eq!(world.balancer(&web).routes(), "TCP:80>TCP:30081");
    assert_eq!(traffic().blocked, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_strangers_rules_survive_though_they_share_ports_with_ours() {
    for kind in KINDS {
        let world = World::running();
        let (nodes, bastion) = (&world.account.node_security_group, world.add_group("bastion"));
        for rule in [
            "tcp 30000-32767 10.0.0.0/16",
            "tcp 30080 203.0.113.0/24 monitoring",
            "tcp 30080 192.0.2.0/24",
            "icmp 3-4 203.0.113.0/24",
            &format!("all {bastion}"),
        ] {
            world.authorize(nodes, rule);
        }
        let theirs = world.node_rules();
        let web = world.create(kind.web().ranges(&[OFFICE])).await;
        world.assert_serving(&web);
        world.remove(&web).await;
        assert_eq!(set(world.leftovers()), theirs);
    }
}

#[tokio::test(start_paused = true)]
async fn adding_removing_and_replacing_nodes_leaves_the_rules_alone() {
    let world = World::running();
    world.apply(Classic.web());
    world.apply(Network.numbered(1).ranges(&[OFFICE]));
    world.create(Network.numbered(2).local(32000)).await;
    let mark = world.mark();

    let extra = world.add_node();
    world.settle().await;
    world.delete_node(&extra);
    world.settle().await;
    world.nodes.iter().for_each(|node| world.delete_node(node));
    world.add_node();
    world.await_check().await;
    let ec2_writes = world.aws.calls_matching(&Match::writes().api(Api::Ec2).since(mark.call));
    assert_eq!(ec2_writes, []);
}

#[tokio::test(start_paused = true)]
async fn rules_move_with_the_nodes_to_another_group() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        let (rules, traffic) = (world.node_rules(), world.follow_traffic(&web, 80));
        let group = world.add_group("next-generation");
        world.tag(&group, &world.account.cluster_tag(), "owned");
        world.add_node_on(world.ordinary_instance().groups([&group, &world.add_group("ssh")]));
        world.nodes.iter().for_each(|node| world.delete_node(node));
        world.await_check().await;

        world.assert_healthy(&web);
        assert_eq!((world.rules(&group), world.node_rules()), (rules, set([""; 0])));
        assert_eq!(traffic().blocked, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn at_the_rule_quota_nothing_is_harmed_and_the_service_says_so() {
    let world = World::running();
    let service = |n: u16| {
        let ports: Vec<_> = (0..6).map(|port| (80 + port, 31000 + 10 * n + port)).collect();
        Network.numbered(n).ports(&ports).ranges(&[OFFICE])
    };
    let (first, second) = (world.create(service(0)).await, world.create(service(1)).await);
    let third = world.create(service(2)).await;
    world.assert_warned(&third, &["RulesPerSecurityGroupLimitExceeded"]);
    world.add_node();
    sleep(PROMPTLY).await;
    world.assert_healthy(&first);
    world.assert_healthy(&second);

    world.remove(&first).await;
    world.await_check().await;
    world.assert_healthy(&third);
}

#[tokio::test(start_paused = true)]
async fn a_service_over_the_rule_quota_does_not_fail_one_created_with_it() {
    let world = World::running();
    let ports: Vec<_> = (0..16).map(|port| (80 + port, 32000 + port)).collect();
    let small = world.apply(Network.numbered(1));
    let large = world.create(Network.web().ports(&ports).ranges(&[OFFICE])).await;
    world.assert_warned(&large, &["RulesPerSecurityGroupLimitExceeded"]);
    world.assert_healthy(&small);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_node_port_fits_in_a_full_group_by_freeing_room() {
    let world = World::running();
    world.aws.configure(|it| it.quotas.rules_per_security_group = 6);
    let web = world.create(Network.web().ranges(&[OFFICE])).await;
    world.assert_healthy(&web);
    world.update(&web, |it| it.ports(&[(80, 30081)])).await;
    assert_eq!(world.node_rules(), nlb_rules(&web, (30081, OFFICE), Some(30081)));
    world.assert_healthy(&web);
}

#[tokio::test(start_paused = true)]
async fn one_rule_serves_a_source_range_that_is_also_a_health_check_range() {
    let world = World::running();
    let web = world.create(Network.web().ranges(&[OFFICE, PUBLIC_RANGES[0]])).await;
    world.assert_healthy(&web);
    world.assert_quiet_restart().await;

    let traffic = world.follow_traffic(&web, 80);
    world.update(&web, |it| it.ranges(&[OFFICE])).await;
    assert_eq!(traffic().blocked, [""; 0]);
    world.assert_quiet_restart().await;
    world.remove(&web).await;
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn a_shared_health_rule_stays_for_the_second_service_and_goes_with_it() {
    for restarts in [false, true] {
        let world = World::configured(SHARED_PROBE);
        let first = world.create(Network.numbered(1)).await;
        let second = world.create(Network.numbered(2)).await;
        let traffic = world.follow_traffic(&second, 80);
        world.remove(&first).await;
        if restarts {
            world.settle().await;
            world.assert_quiet_restart().await;
        }
        assert_eq!(traffic().blocked, [""; 0]);
        world.remove(&second).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn services_deleted_together_leave_no_shared_rule() {
    let world = World::configured(SHARED_PROBE);
    let services = [1, 2, 3].map(|n| world.apply(Network.numbered(n)));
    world.settle().await;
    world.remove_all(&services).await;
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn the_mtu_rule_stays_while_any_client_rule_has_its_range() {
    let world = World::running();
    let web = world.create(Network.web()).await;
    let theirs = "tcp 31999 0.0.0.0/0 kubernetes.io/rule/nlb/client=a-load-balancer-elsewhere";
    world.authorize(&world.account.node_security_group, theirs);
    world.await_check().await;
    world.remove(&web).await;
    assert_eq!(world.node_rules(), set([theirs, "icmp 3-4 0.0.0.0/0 kubernetes.io/rule/nlb/mtu"]));
}

#[tokio::test(start_paused = true)]
async fn a_udp_port_gets_a_udp_client_rule_and_tcp_health_rules() {
    let world = World::running();
    let web = world.create(Network.web().protocol("UDP")).await;
    world.assert_healthy(&web);
    assert_eq!(world.balancer(&web).routes(), "UDP:80>UDP:30080");
    let rules = nlb_rules(&web, (30080, "0.0.0.0/0"), Some(30080));
    let rules = rules.iter().map(|rule| rule.replace("tcp 30080 0.0.0.0/0", "udp 30080 0.0.0.0/0"));
    assert_eq!(world.node_rules(), set(rules));
}

#[tokio::test(start_paused = true)]
async fn disable_security_group_ingress_keeps_us_out_of_the_node_group() {
    for (kind, config) in VARIANTS {
        let world = World::configured(&format!("DisableSecurityGroupIngress = true\n{config}"));
        let web = world.create(kind.web().local(32000)).await;
        assert_eq!(world.targets(&web), world.node_ids());
        assert_eq!(world.condition(&web, "Degraded"), None);
        world.remove(&web).await;

        let touched = Match::writes().param(&world.account.node_security_group);
        assert_eq!(world.aws.calls_matching(&touched), []);
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_port_passes_from_a_deleted_service_to_a_new_one() {
    let world = World::running();
    let old = world.create(Network.web().ranges(&[OFFICE])).await;
    let hold = world.aws.hold_before(Match::action("DeleteLoadBalancer"));
    world.edit(&old, Manifest::cluster_ip);
    let new = world.apply(Network.web().named("heir").ranges(&[OFFICE]));
    world.until_served(&new).await;
    let traffic = world.follow_traffic(&new, 80);
    hold.release();
    world.until_released(&old).await;
    world.await_check().await;
    assert_eq!(traffic().blocked, [""; 0]);

    world.restart().await;
    world.remove(&new).await;
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn a_node_port_is_not_left_open_to_all_for_its_next_owner() {
    let world = World::running();
    let old = world.create(Network.web()).await;
    world.edit(&old, |it| it.ports(&[(80, 30081)]));
    let new = world.create(Network.web().named("heir").ranges(&[OFFICE])).await;
    assert!(!world.is_open_to_all(&new));
    world.assert_all_healthy(&[old, new]);
}

#[tokio::test(start_paused = true)]
async fn a_health_rule_that_another_cluster_made_and_we_shared_is_left_to_it() {
    let world = World::configured(SHARED_PROBE);
    let neighbour = world.neighbour();
    let theirs = neighbour.create(Network.numbered(1).with("healthcheck-port", "10256")).await;
    let ours = world.create(Network.web()).await;
    let traffic = neighbour.follow_traffic(&theirs, 80);
    world.remove(&ours).await;
    world.settle().await;
    assert_eq!(traffic().blocked, [""; 0]);
}
