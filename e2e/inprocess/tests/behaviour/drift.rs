//! The periodic check repairs what others change, with no event in the cluster.

use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn the_periodic_check_reads_and_writes_nothing_when_all_is_well() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        world.create(kind.web().with("additional-resource-tags", "team=web").local(32000)).await;
        let (mark, events) = (world.mark(), world.kube.writes(Resource::Events));
        sleep(3 * CHECK_PERIOD).await;
        assert!(world.calls_since(mark).len() >= 3);
        world.assert_no_writes(mark);
        assert_eq!(world.kube.writes(Resource::Events), events);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_load_balancer_is_rebuilt_and_its_new_name_is_announced() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world.create(kind.web()).await;
        let (old, resources) = (world.hostname(&web).unwrap(), world.leftovers());
        world.act_on(&web, "DeleteLoadBalancer", "");
        world.await_check().await;

        world.assert_healthy(&web);
        assert_eq!(world.leftovers(), resources);
        let (new, warnings) = (world.hostname(&web).unwrap(), world.warnings(&web));
        assert_ne!(new, old);
        assert!(
            warnings.iter().any(|it| it.starts_with("LoadBalancerReplaced") && it.contains(&new))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_change_that_finds_the_load_balancer_gone_rebuilds_it() {
    let world = World::running();
    let web = world.create(Classic.web()).await;
    world.act_on(&web, "DeleteLoadBalancer", "");
    world.add_node();
    world.await_check().await;
    world.assert_healthy(&web);
}

#[tokio::test(start_paused = true)]
async fn a_classic_load_balancers_listeners_check_attributes_and_instances_are_restored() {
    let world = World::running();
    let web = world
        .create(Classic.web().with("connection-idle-timeout", "90").with("proxy-protocol", "*"))
        .await;
    let before = world.aws.snapshot().classic_load_balancers;
    let stray = world.aws.add_instance(world.ordinary_instance()).unwrap();
    let check = "HealthCheck.Target=TCP:22 HealthCheck.Interval=30 HealthCheck.Timeout=9 \
                 HealthCheck.HealthyThreshold=9 HealthCheck.UnhealthyThreshold=9";
    for (action, parameters) in [
        ("DeleteLoadBalancerListeners", "LoadBalancerPorts.member.1=80"),
        ("SetLoadBalancerPoliciesForBackendServer", "InstancePort=30080 PolicyNames="),
        ("ConfigureHealthCheck", check),
        ("ModifyLoadBalancerAttributes", "LoadBalancerAttributes.ConnectionSettings.IdleTimeout=5"),
        (
            "ApplySecurityGroupsToLoadBalancer",
            &format!("SecurityGroups.member.1={}", world.add_group("wrong")),
        ),
        (deregister(Classic), &format!("Instances.member.1.InstanceId={}", world.nodes[0].id)),
        (register(Classic), &format!("Instances.member.1.InstanceId={}", stray.id)),
    ] {
        world.act_on(&web, action, parameters);
    }
    world.await_check().await;
    assert_eq!(world.aws.snapshot().classic_load_balancers, before);
}

#[tokio::test(start_paused = true)]
async fn an_nlbs_listeners_checks_attributes_and_targets_are_restored() {
    let world = World::running();
    let web = world
        .create(Network.web().ports(TWO_PORTS).with("cross-zone-load-balancing-enabled", "true"))
        .await;
    let aws = world.aws.snapshot();
    let nlb = &aws.network_load_balancers[&web.balancer_name()];
    let group = format!("TargetGroupArn={}", nlb.listeners[&80].target_group_arn);
    let off =
        "Attributes.member.1.Key=load_balancing.cross_zone.enabled Attributes.member.1.Value=false";
    world.act_on(&web, "ModifyLoadBalancerAttributes", off);
    world.act(Api::ElbV2, "DeleteListener", &format!("ListenerArn={}", nlb.listeners[&443].arn));
    world.act(
        Api::ElbV2,
        "ModifyTargetGroup",
        &format!("{group} HealthCheckPort=22 UnhealthyThresholdCount=9"),
    );
    world.act(
        Api::ElbV2,
        "DeregisterTargets",
        &format!("{group} Targets.member.1.Id={}", world.nodes[0].id),
    );
    world.await_check().await;

    let balancer = world.balancer(&web);
    assert_eq!(balancer.routes(), "TCP:80>TCP:30080 TCP:443>TCP:30443");
    assert_eq!((&*balancer.first().check, balancer.first().unhealthy), ("TCP:30080", 3));
    assert_eq!(balancer.attributes, nlb.attributes);
    assert_eq!(world.aws.snapshot().target_groups.len(), 2);
    world.assert_healthy(&web);
}

#[tokio::test(start_paused = true)]
async fn revoked_rules_come_back_and_a_rule_added_to_our_own_group_goes() {
    for (kind, config) in [(Classic, ""), (Network, MANAGED)] {
        let world = World::configured(config);
        let web = world.create(kind.web().ranges(&[OFFICE])).await;
        let (before, own) = (world.aws.snapshot().security_groups, world.own_group(&web).id);
        world.revoke(&own, &format!("tcp 80 {OFFICE}"));
        world.authorize(&own, "tcp 80 0.0.0.0/0");
        let node_rule = kind.either(format!("all {own}"), format!("tcp 30080 {OFFICE}"));
        world.revoke(&world.account.node_security_group, &node_rule);
        world.await_check().await;
        assert_eq!(world.aws.snapshot().security_groups, before);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_moved_to_another_group_gets_its_rules_there() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        world.aws.set_instance_groups(&world.nodes[0].id, &[&world.add_group("moved")]).unwrap();
        world.await_check().await;
        world.await_check().await;
        world.assert_healthy(&web);
    }
}

#[tokio::test(start_paused = true)]
async fn a_changed_tag_is_restored_where_tags_may_be_read() {
    for kind in KINDS {
        let world = World::running();
        world.grant(&["DescribeTags"]);
        let web = world.create(kind.web().with("additional-resource-tags", "team=web")).await;
        world.act_on(&web, "AddTags", "Tags.member.1.Key=team Tags.member.1.Value=nobody");
        world.await_check().await;
        assert_eq!(world.balancer(&web).tags["team"], "web");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stripped_finalizer_or_address_is_put_back_at_once() {
    let world = World::running();
    let web = world.create(Network.web()).await;
    let mark = world.mark();
    world
        .edit(&web, |it| it.without_finalizers().patch(&json!({"status": {"loadBalancer": null}})));
    sleep(PROMPTLY).await;
    assert!(world.has_finalizer(&web));
    world.assert_healthy(&web);
    world.assert_no_aws_writes(mark);
}

#[tokio::test(start_paused = true)]
async fn a_public_load_balancer_that_is_rebuilt_takes_the_scheme_asked_for_since() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        world.update(&web, |it| it.with("internal", "true")).await;
        world.act_on(&web, "DeleteLoadBalancer", "");
        world.await_check().await;
        assert!(world.balancer(&web).internal);
        world.assert_healthy(&web);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebuilt_load_balancer_of_the_other_kind_leaves_nothing_of_the_first() {
    for (kind, other) in [(Classic, Network), (Network, Classic)] {
        let world = World::running();
        let web = world.create(kind.web()).await;
        world.update(&web, |it| it.kind(other)).await;
        world.act_on(&web, "DeleteLoadBalancer", "");
        world.await_check().await;
        assert_eq!(world.balancer(&web).kind, other);
        world.assert_healthy(&web);
        // The load balancer, a group of either sort, and one or two node rules.
        assert_eq!(world.leftovers().len(), other.either(3, 4), "{:?}", world.leftovers());
    }
}
