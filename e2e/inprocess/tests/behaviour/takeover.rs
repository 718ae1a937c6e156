//! Starting on what the Go controller built, in its current and older releases.

use crate::prelude::*;

/// Takes over a load balancer that has none of what the Service's annotations ask for.
async fn take_over(kind: Kind, manifest: Manifest, built: &GoBuilt<'_>) -> (World, Service) {
    let world = World::stopped();
    let web = world.inherit(kind, manifest, built);
    let mark = world.mark();
    world.start();
    world.await_check().await;
    world.assert_no_aws_writes(mark);
    assert_eq!(world.condition(&web, "Record"), None);
    (world, web)
}

#[tokio::test(start_paused = true)]
async fn taking_over_writes_nothing_and_the_load_balancer_is_then_ours_to_run() {
    for kind in KINDS {
        let (world, web) = take_over(kind, kind.web(), &GoBuilt::default()).await;
        assert_eq!(world.kube.writes(Resource::Services) + world.kube.writes(Resource::Events), 0);

        world.add_node();
        world.update(&web, |it| it.ports(&[(80, 30081)])).await;
        world.assert_healthy(&web);
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_deleted_between_the_two_controllers_is_cleaned_up() {
    for kind in KINDS {
        let world = World::stopped();
        let web = world.inherit(kind, kind.web(), &GoBuilt::default());
        world.delete(&web);
        world.start();
        world.until_released(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn an_inherited_target_group_is_found_again_after_a_crash_mid_deletion() {
    let built =
        GoBuilt { target_group_name: "k8s-tg-5887b1109c74d-80-30080", ..GoBuilt::default() };
    let (world, web) = take_over(Network, Network.web(), &built).await;
    let hold = world.aws.hold_reply(Match::action("DeleteLoadBalancer"));
    world.delete(&web);
    world.until_held(&hold).await;
    world.crash();
    world.start();
    world.until_released(&web).await;
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn an_nlb_of_the_earliest_releases_is_kept_as_it_is_and_removed_completely() {
    let built = GoBuilt {
        source_range: OFFICE,
        target_group_name: "k8s-tg-5887b1109c74d-80-30080",
        health_ranges: &["10.0.0.0/16"],
        names_mtu_rule: true,
        ..GoBuilt::default()
    };
    let world = World::stopped();
    let web = world.inherit(Network, Network.web().ranges(&[OFFICE]), &built);
    let traffic = world.follow_traffic(&web, 80);
    world.start();
    world.add_node();
    world.settle().await;
    world.assert_healthy(&web);
    assert_eq!(traffic().blocked, [""; 0]);
    assert_eq!(set(world.aws.snapshot().target_groups.keys()), set([built.target_group_name]));

    world.remove(&web).await;
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn the_needless_health_rules_of_release_1_25_stay_until_the_service_goes() {
    let built = GoBuilt { health_ranges: &PUBLIC_RANGES, ..GoBuilt::default() };
    let (world, web) = take_over(Network, Network.web(), &built).await;
    world.remove(&web).await;
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn an_inherited_group_with_only_the_legacy_tag_is_removed() {
    let world = World::stopped();
    let web = world.inherit(Classic, Classic.web(), &GoBuilt::default());
    let group = world.own_group(&web).id;
    world.untag(&group, &world.account.cluster_tag());
    world.tag(&group, "KubernetesCluster", "demo");
    world.start();
    world.settle().await;
    world.assert_healthy(&web);
    world.remove(&web).await;
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_in_fewer_zones_than_discovery_finds_is_not_moved() {
    for kind in KINDS {
        let (world, web) =
            take_over(kind, kind.web(), &GoBuilt { zones: 1, ..GoBuilt::default() }).await;
        world.assert_warned(&web, &["NodesUnreachable", "eu-west-1b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_public_load_balancer_whose_scheme_was_ignored_gets_a_warning() {
    for kind in KINDS {
        let (world, web) =
            take_over(kind, kind.web().with("scheme", "internal"), &GoBuilt::default()).await;
        world.assert_warned(&web, &["SettingNotApplied", "internet-facing"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_classic_load_balancer_made_for_a_misread_type_stays_with_a_warning() {
    for value in ["NLB", "nlb\n"] {
        let (world, web) =
            take_over(Classic, Classic.web().with("type", value), &GoBuilt::default()).await;
        world.assert_warned(&web, &["aws-load-balancer-type"]);
    }
}

#[tokio::test(start_paused = true)]
async fn misread_ssl_ports_stay_dormant_until_that_annotation_is_edited() {
    for kind in KINDS {
        let manifest = kind.web().with("ssl-cert", CERTIFICATE).with("ssl-ports", "443, 80");
        let (world, web) = take_over(kind, manifest, &GoBuilt::default()).await;
        world.assert_warned(&web, &["SettingNotApplied", "ssl-ports"]);

        world.update(&web, |it| it.with("healthcheck-healthy-threshold", "4")).await;
        world.assert_quiet_restart().await;
        assert_eq!(world.balancer(&web).first().healthy, 4);
        assert_eq!(world.balancer(&web).first().certificate, None);

        world.update(&web, |it| it.with("ssl-ports", "8443, 80")).await;
        assert_eq!(world.balancer(&web).first().certificate.as_deref(), Some(CERTIFICATE));
        world.assert_quiet_restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_truncated_tag_value_stays_until_that_annotation_is_edited() {
    let built = GoBuilt {
        parameters: "Tags.member.3.Key=query Tags.member.3.Value=a",
        ..GoBuilt::default()
    };
    for kind in KINDS {
        let manifest = kind.web().with("additional-resource-tags", "query=a=b");
        let (world, web) = take_over(kind, manifest, &built).await;
        world.assert_warned(&web, &["additional-resource-tags"]);

        world.update(&web, |it| it.with("additional-resource-tags", "query=a=c")).await;
        assert_eq!(world.balancer(&web).tags["query"], "a=c");
        world.assert_quiet_restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_nlbs_later_tags_stay_dormant_until_that_annotation_is_edited() {
    let manifest = Network.web().with("additional-resource-tags", "team=web");
    let (world, web) = take_over(Network, manifest, &GoBuilt::default()).await;
    world.update(&web, |it| it.with("additional-resource-tags", "team=web,stage=live")).await;
    let tags = world.balancer(&web).tags;
    assert_eq!((&*tags["team"], &*tags["stage"]), ("web", "live"));
}

#[tokio::test(start_paused = true)]
async fn an_nlbs_later_subnets_stay_dormant_until_that_annotation_is_edited() {
    let world = World::stopped();
    world.grant(&["SetSubnets"]);
    let [a, b, c] = &world.account.public_subnets;
    let manifest = Network.web().with("subnets", &format!("{a},{b},{c}"));
    let web = world.inherit(Network, manifest, &GoBuilt { zones: 2, ..GoBuilt::default() });
    world.start();
    world.update(&web, |it| it.ports(TWO_PORTS)).await;
    world.restart().await;
    assert_eq!(world.balancer(&web).subnets, set([a, b]));
    world.assert_warned(&web, &["SettingNotApplied", "subnets"]);

    world.update(&web, |it| it.with("subnets", &format!("{c},{b},{a}"))).await;
    assert_eq!(world.balancer(&web).subnets, set([a, b, c]));
}

#[tokio::test(start_paused = true)]
async fn an_unhealthy_threshold_that_was_never_applied_stays_dormant_until_edited() {
    const KEY: &str = "healthcheck-unhealthy-threshold";
    let (world, web) = take_over(Network, Network.web().with(KEY, "5"), &GoBuilt::default()).await;
    world.assert_warned(&web, &["SettingNotApplied", KEY]);
    world.update(&web, |it| it.with(KEY, "6")).await;
    assert_eq!(world.balancer(&web).first().unhealthy, 6);
}

#[tokio::test(start_paused = true)]
async fn a_negotiation_policy_left_behind_by_a_removed_annotation_stays() {
    for kind in KINDS {
        let world = World::running();
        let web = world
            .create(
                kind.web().with("ssl-cert", CERTIFICATE).with("ssl-negotiation-policy", TLS_1_2),
            )
            .await;
        world.stop().await;
        let without_record = json!({"status": {"conditions": null}});
        world.edit(&web, |it| it.without("ssl-negotiation-policy").patch(&without_record));
        let mark = world.mark();
        world.start();
        world.settle().await;
        world.assert_no_aws_writes(mark);
    }
}

#[tokio::test(start_paused = true)]
async fn removing_an_inherited_annotation_restores_the_default() {
    let world = World::stopped();
    let web = world.inherit(
        Classic,
        Classic.web().with("connection-idle-timeout", "300"),
        &GoBuilt::default(),
    );
    world.act_on(
        &web,
        "ModifyLoadBalancerAttributes",
        "LoadBalancerAttributes.ConnectionSettings.IdleTimeout=300",
    );
    let mark = world.mark();
    world.start();
    world.settle().await;
    world.assert_no_writes(mark);

    world.update(&web, |it| it.without("connection-idle-timeout")).await;
    assert_eq!(world.balancer(&web).attribute("ConnectionSettings.IdleTimeout"), "60");
}

#[tokio::test(start_paused = true)]
async fn a_new_load_balancer_gets_what_its_author_plainly_meant_and_a_warning() {
    type Check = fn(&Balancer) -> bool;
    let all_secured: Check =
        |it| it.listeners.values().all(|it| it.certificate.as_deref() == Some(CERTIFICATE));
    let folded = format!("{CERTIFICATE}\n");
    let cases: [(Kind, &str, &str, Check); 8] = [
        (Classic, "ssl-ports", "80, 443", all_secured),
        (Network, "ssl-ports", "80,443\n", all_secured),
        (Network, "ssl-cert", &folded, all_secured),
        (Classic, "type", "NLB", |it| it.kind == Network),
        (Classic, "backend-protocol", "HTTP", |it| it.routes().starts_with("HTTPS:80>HTTP:")),
        (Classic, "proxy-protocol", "*\n", |it| it.first().proxy_protocol),
        (Network, "healthcheck-interval", " 10\r\n", |it| it.first().interval == 10),
        (Classic, "connection-draining-enabled", "true ", |it| {
            it.attribute("ConnectionDraining.Enabled") == "true"
        }),
    ];
    for (kind, key, value, check) in cases {
        let world = World::running();
        let web = world
            .create(kind.web().ports(TWO_PORTS).with("ssl-cert", CERTIFICATE).with(key, value))
            .await;
        assert!(check(&world.balancer(&web)), "{key}: {value:?}");
        world.assert_warned(&web, &["DiffersFromGoController", key]);
        world.assert_quiet_restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_trailing_comma_is_ignored_in_every_list() {
    let world = World::running();
    let ips = [(); 3].map(|()| world.aws.add_elastic_ip() + ",").concat();
    let manifest =
        Network.web().with("eip-allocations", &ips).with("additional-resource-tags", "team=web,");
    let manifest = manifest.with("subnets", &(world.account.public_subnets.join(",") + ","));
    let web = world
        .create(
            manifest
                .with("service.beta.kubernetes.io/load-balancer-source-ranges", "192.0.2.0/24,"),
        )
        .await;
    world.assert_serving(&web);
    assert!(!world.is_open_to_all(&web));
    assert_eq!(world.balancer(&web).tags.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_nlbs_dormant_tags_get_a_warning_where_tags_may_be_read() {
    let world = World::stopped();
    world.grant(&["DescribeTags"]);
    let manifest = Network.web().with("additional-resource-tags", "team=web");
    let web = world.inherit(Network, manifest, &GoBuilt::default());
    let mark = world.mark();
    world.start();
    world.settle().await;
    world.assert_no_aws_writes(mark);
    world.assert_warned(&web, &["SettingNotApplied", "additional-resource-tags"]);
}

#[tokio::test(start_paused = true)]
async fn an_inherited_rule_from_a_supplied_group_is_not_described_and_not_revoked() {
    let world = World::stopped();
    let front = world.add_front_group("front");
    let web =
        world.inherit(Classic, Classic.web().with("security-groups", &front), &GoBuilt::default());
    let (own, nodes) = (world.own_group(&web).id, &world.account.node_security_group);
    world.act_on(
        &web,
        "ApplySecurityGroupsToLoadBalancer",
        &format!("SecurityGroups.member.1={front}"),
    );
    world.authorize(nodes, &format!("all {front}"));
    world.revoke(nodes, &format!("all {own}"));
    world.act(Api::Ec2, "DeleteSecurityGroup", &format!("GroupId={own}"));
    let mark = world.mark();
    world.start();
    world.settle().await;
    world.assert_no_writes(mark);

    world.remove(&web).await;
    assert_eq!(world.leftovers(), ["all front"]);
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_annotation_does_not_freeze_an_inherited_load_balancer() {
    for kind in KINDS {
        let manifest = kind.web().with("internl", "true");
        let (world, web) = take_over(kind, manifest, &GoBuilt::default()).await;
        world.assert_warned(&web, &["internl"]);
        world.update(&web, |it| it.ports(TWO_PORTS)).await;
        assert_eq!(world.balancer(&web).listeners.len(), 2);
    }
}
