//! The groups on a load balancer: made by us, or supplied by the user.

use crate::prelude::*;

const WITH_GROUPS: [(Kind, &str); 2] = [(Classic, ""), (Network, MANAGED)];

#[tokio::test(start_paused = true)]
async fn supplying_a_group_opens_the_new_path_before_the_old_one_goes() {
    for (kind, config) in WITH_GROUPS {
        let world = World::configured(config);
        let web = world.create(kind.web()).await;
        let traffic = world.follow_traffic(&web, 80);
        let (front, next) = (world.add_front_group("front"), world.add_front_group("next"));

        for group in [&front, &next] {
            world.update(&web, |it| it.with("security-groups", group)).await;
            assert_eq!(world.balancer(&web).groups, set([group]));
            assert!(
                world
                    .aws
                    .snapshot()
                    .security_groups
                    .values()
                    .all(|it| !it.name.starts_with("k8s-"))
            );
            if kind == Classic {
                let (source, name) = (world.group(group).name, web.balancer_name());
                assert_eq!(
                    world.node_rules(),
                    set([format!("all {source} kubernetes.io/rule/elb/client={name}")])
                );
            }
            world.assert_quiet_restart().await;
        }
        world.update(&web, |it| it.without("security-groups")).await;
        assert_eq!(world.balancer(&web).groups, set([world.own_group(&web).id]));
        assert_eq!(traffic().blocked, [""; 0]);

        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn extra_groups_are_attached_and_detached_beside_our_own() {
    let world = World::running();
    let (one, two) = (world.add_group("one"), world.add_group("two"));
    let web = world.create(Classic.web().with("extra-security-groups", &one)).await;
    let (own, rules) = (world.own_group(&web).id, world.node_rules());
    assert_eq!(world.balancer(&web).groups, set([&own, &one]));

    for (value, groups) in
        [(Some(format!("{two}, {one},")), set([&own, &one, &two])), (None, set([&own]))]
    {
        world.update(&web, |it| it.set("extra-security-groups", value.as_deref())).await;
        assert_eq!(world.balancer(&web).groups, groups);
        assert_eq!(world.node_rules(), rules);
        world.assert_quiet_restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_supplied_group_is_never_edited_tagged_or_deleted_whatever_its_tags() {
    for (kind, config, key) in [
        (Classic, "", "security-groups"),
        (Classic, "", "extra-security-groups"),
        (Network, MANAGED, "security-groups"),
    ] {
        for is_detached_first in [false, true] {
            let world = World::configured(config);
            let theirs = world.add_front_group("theirs");
            world.tag(&theirs, &world.account.cluster_tag(), "owned");
            let before = world.group(&theirs);
            let manifest =
                kind.web().with(key, &theirs).with("additional-resource-tags", "team=web");
            let web = world.create(manifest.ranges(&[OFFICE])).await;
            world.assert_serving(&web);
            if is_detached_first {
                world.update(&web, |it| it.without(key)).await;
            }
            world.remove(&web).await;
            assert_eq!(world.group(&theirs), before);
            world.assert_nothing_left();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn source_ranges_on_a_classic_load_balancer_with_a_supplied_group_get_a_warning() {
    let world = World::running();
    let front = world.add_front_group("front");
    let web = world.create(Classic.web().with("security-groups", &front).ranges(&[OFFICE])).await;
    world.assert_warned(&web, &["SettingNotApplied", "ranges"]);
}

#[tokio::test(start_paused = true)]
async fn the_node_rule_of_a_shared_group_stays_until_its_last_user_has_gone() {
    for is_configured in [true, false] {
        let world = World::stopped();
        let shared = world.add_front_group("shared");
        if is_configured {
            world.set_config(&format!("ElbSecurityGroup = {shared}"));
        }
        world.start();
        let service =
            |n| Classic.numbered(n).set("security-groups", (!is_configured).then_some(&shared));
        let (first, second) = (world.create(service(1)).await, world.create(service(2)).await);
        assert_eq!(world.balancer(&first).groups, set([&shared]));

        world.remove(&first).await;
        world.settle().await;
        world.assert_healthy(&second);
        world.assert_quiet_restart().await;
        world.remove(&second).await;
        world.assert_nothing_left();
        assert_eq!(world.rules(&shared), set(["tcp 80 0.0.0.0/0"]));
    }
}

#[tokio::test(start_paused = true)]
async fn the_annotation_outranks_the_configured_group_which_no_nlb_gets() {
    let world = World::stopped();
    let (configured, annotated) =
        (world.add_front_group("configured"), world.add_front_group("annotated"));
    world.set_config(&format!("ElbSecurityGroup = {configured}"));
    world.start();
    let nlb = world.apply(Network.numbered(1));
    let web = world.create(Classic.web().with("security-groups", &annotated)).await;
    assert_eq!(world.balancer(&web).groups, set([annotated]));
    assert!(world.balancer(&nlb).groups.is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_node_groups_rule_to_itself_survives_its_use_on_a_load_balancer() {
    for order in 0..4 {
        let world = World::running();
        let (nodes, front) = (&world.account.node_security_group, &world.add_front_group("front"));
        let (key, groups) = match order {
            0 => ("extra-security-groups", format!("{nodes},{front}")),
            1 => ("extra-security-groups", format!("{front},{nodes}")),
            2 => ("security-groups", format!("{nodes},{front}")),
            _ => ("security-groups", format!("{front},{nodes}")),
        };
        let web = world.create(Classic.web().with(key, &groups)).await;
        world.assert_serving(&web);
        world.assert_quiet_restart().await;
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn detaching_a_group_revokes_only_that_source() {
    let world = World::running();
    let (front, bastion) = (world.add_front_group("front"), world.add_group("bastion"));
    world.authorize(&world.account.node_security_group, &format!("all {bastion}"));
    let other = world.apply(Classic.numbered(1));
    let web = world.create(Classic.web().with("security-groups", &front)).await;
    world.update(&web, |it| it.without("security-groups")).await;

    let ours = [&web, &other].map(|service| format!("all k8s-elb-{}", service.balancer_name()));
    assert_eq!(world.node_rules(), set(ours.into_iter().chain(["all bastion".to_owned()])));
}

#[tokio::test(start_paused = true)]
async fn an_undescribed_rule_from_a_supplied_group_is_left_in_place_and_reported() {
    let world = World::running();
    let front = world.add_front_group("front");
    world.authorize(&world.account.node_security_group, &format!("all {front}"));
    let web = world.create(Classic.web().with("security-groups", &front)).await;
    world.assert_healthy(&web);
    world.remove(&web).await;
    world.settle().await;

    assert_eq!(world.leftovers(), ["all front"]);
    let warnings = world.warnings(&web);
    assert!(
        warnings.iter().any(|it| it.starts_with("LeftInPlace") && it.contains(&front)),
        "{warnings:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_group_that_does_not_exist_is_named_and_the_working_one_stays() {
    for (kind, config) in WITH_GROUPS {
        let world = World::configured(config);
        let web = world.create(kind.web()).await;
        world.update(&web, |it| it.with("security-groups", "sg-0123456789abcdef0")).await;
        world.assert_warned(&web, &["sg-0123456789abcdef0"]);
        world.add_node();
        sleep(PROMPTLY).await;
        world.assert_serving(&web);
    }
}

#[tokio::test(start_paused = true)]
async fn our_groups_rules_follow_the_ports_and_name_tcp_for_tls() {
    for (kind, config) in WITH_GROUPS {
        let world = World::configured(config);
        let web = world.create(kind.web()).await;
        let group = world.own_group(&web).id;
        world.update(&web, |it| it.ports(&[(443, 30443)]).with("ssl-cert", CERTIFICATE)).await;
        assert_eq!(world.rules(&group), set(["tcp 443 0.0.0.0/0", "icmp 3-4 0.0.0.0/0"]));
        world.assert_serving(&web);
    }
}

#[tokio::test(start_paused = true)]
async fn a_managed_group_admits_udp_for_a_udp_port() {
    let world = World::configured(MANAGED);
    let web = world.create(Network.web().protocol("UDP")).await;
    assert_eq!(
        world.rules(&world.own_group(&web).id),
        set(["udp 80 0.0.0.0/0", "icmp 3-4 0.0.0.0/0"])
    );
}

#[tokio::test(start_paused = true)]
async fn switching_the_managed_mode_either_way_disturbs_no_existing_nlb() {
    for (before, after) in [("", MANAGED), (MANAGED, "")] {
        let world = World::configured(before);
        let web = world.create(Network.web()).await;
        let mark = world.mark();
        world.set_config(after);
        world.restart().await;
        world.assert_no_aws_writes(mark);
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn an_nlb_ignores_supplied_groups_outside_the_managed_mode_and_says_so() {
    let world = World::running();
    let web = world.create(Network.web().with("security-groups", &world.add_group("front"))).await;
    assert!(world.balancer(&web).groups.is_empty());
    world.assert_warned(&web, &["security-groups", "NLBSecurityGroupMode"]);
}
