//! Health checks, under both traffic policies and both probe modes.

use crate::prelude::*;

/// The target, the interval, and the healthy and unhealthy thresholds.
fn summary(balancer: &Balancer) -> String {
    let Listener { check, interval, healthy, unhealthy, .. } = balancer.first();
    format!("{check} {interval}s {healthy}/{unhealthy}")
}

fn target(balancer: &Balancer) -> String {
    balancer.first().check.clone()
}

#[tokio::test(start_paused = true)]
async fn the_check_and_its_rules_follow_the_traffic_policy_under_the_same_address() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        let (address, rules) = (world.hostname(&web), world.node_rules());
        let cluster = kind.either("TCP:30080 10s 2/6", "TCP:30080 30s 3/3");
        assert_eq!(summary(&world.balancer(&web)), cluster);
        let traffic = world.follow_traffic(&web, 80);

        world.update(&web, |it| it.local(32000)).await;
        let local = kind.either("HTTP:32000/healthz 10s 2/6", "HTTP:32000/healthz 10s 2/2");
        assert_eq!(summary(&world.balancer(&web)), local);
        let health_rules = nlb_rules(&web, (30080, "0.0.0.0/0"), Some(32000));
        assert_eq!(world.node_rules(), kind.either(rules.clone(), health_rules));
        world.assert_quiet_restart().await;

        world.update(&web, Manifest::cluster).await;
        assert_eq!(summary(&world.balancer(&web)), cluster);
        assert_eq!((world.hostname(&web), world.node_rules()), (address, rules));
        assert_eq!(traffic().blocked, [""; 0]);
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn the_protocol_follows_its_annotation() {
    let steps = [("HTTP", "HTTP:30080/"), ("https", "HTTPS:30080/"), ("", "TCP:30080")];
    for kind in KINDS {
        follow_annotation(kind.web(), "healthcheck-protocol", &steps, target).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_port_follows_its_annotation() {
    let steps = [
        ("10254", "TCP:10254"),
        ("8080", "TCP:8080"),
        ("traffic-port", "TCP:30080"),
        ("9", "TCP:9"),
        ("", "TCP:30080"),
    ];
    for kind in KINDS {
        follow_annotation(kind.web(), "healthcheck-port", &steps, target).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_path_follows_its_annotation() {
    let steps =
        [("/ready", "HTTP:30080/ready"), ("/up?a=1&b", "HTTP:30080/up?a=1&b"), ("", "HTTP:30080/")];
    for kind in KINDS {
        let manifest = kind.web().with("healthcheck-protocol", "HTTP");
        follow_annotation(manifest, "healthcheck-path", &steps, target).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_interval_follows_its_annotation() {
    for kind in KINDS {
        let steps = [("20", "20"), ("6", "6"), ("", kind.either("10", "30"))];
        let interval = |it: &Balancer| it.first().interval.to_string();
        follow_annotation(kind.web(), "healthcheck-interval", &steps, interval).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_threshold_follows_its_annotation_alone() {
    let read = |it: &Balancer| format!("{}/{}", it.first().healthy, it.first().unhealthy);
    for (kind, key, steps) in [
        (Classic, "healthcheck-healthy-threshold", [("4", "4/6"), ("5", "5/6"), ("", "2/6")]),
        (Network, "healthcheck-healthy-threshold", [("4", "4/3"), ("5", "5/3"), ("", "3/3")]),
        (Classic, "healthcheck-unhealthy-threshold", [("4", "2/4"), ("5", "2/5"), ("", "2/6")]),
        (Network, "healthcheck-unhealthy-threshold", [("4", "3/4"), ("5", "3/5"), ("", "3/3")]),
    ] {
        follow_annotation(kind.web(), key, &steps, read).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_classic_timeout_follows_its_annotation() {
    let steps = [("3", "3"), ("8", "8"), ("", "5")];
    follow_annotation(Classic.web(), "healthcheck-timeout", &steps, |it| {
        it.first().timeout.to_string()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn annotations_override_the_check_of_a_local_service() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web().local(32000).with("healthcheck-path", "/ready")).await;
        assert_eq!(target(&world.balancer(&web)), "HTTP:32000/ready");
        world.update(&web, |it| it.with("healthcheck-port", "traffic-port")).await;
        assert_eq!(target(&world.balancer(&web)), "HTTP:30080/ready");
        world.update(&web, |it| it.with("healthcheck-protocol", "TCP")).await;
        assert_eq!(target(&world.balancer(&web)), "TCP:30080");
        world.assert_serving(&web);
    }
}

#[tokio::test(start_paused = true)]
async fn the_shared_probe_applies_to_cluster_services_only() {
    let custom = "ClusterServiceSharedLoadBalancerHealthProbePort = 10999\n\
                  ClusterServiceSharedLoadBalancerHealthProbePath = /livez";
    for (config, expected) in [("", "HTTP:10256/healthz"), (custom, "HTTP:10999/livez")] {
        for kind in KINDS {
            let world = World::configured(&format!("{SHARED_PROBE}\n{config}"));
            let local = world.apply(kind.numbered(1).local(32000));
            let web = world.create(kind.web()).await;
            let timing = kind.either("10s 2/6", "30s 3/3");
            assert_eq!(summary(&world.balancer(&web)), format!("{expected} {timing}"));
            assert_eq!(target(&world.balancer(&local)), "HTTP:32000/healthz");
            world.assert_healthy(&web);
            world.assert_quiet_restart().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_shared_probe_beats_annotations_on_an_nlb_and_yields_to_them_on_a_classic() {
    let world = World::configured(SHARED_PROBE);
    let annotated =
        |it: Manifest| it.with("healthcheck-port", "8080").with("healthcheck-path", "/up");
    let classic = world.apply(annotated(Classic.numbered(1)));
    let network = world.create(annotated(Network.web())).await;
    assert_eq!(target(&world.balancer(&classic)), "HTTP:8080/up");
    assert_eq!(target(&world.balancer(&network)), "HTTP:10256/healthz");
    world.assert_warned(&network, &["healthcheck-port", "Shared"]);
}

#[tokio::test(start_paused = true)]
async fn turning_the_shared_probe_on_moves_existing_checks_without_a_gap() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        let traffic = world.follow_traffic(&web, 80);
        world.set_config(SHARED_PROBE);
        world.restart().await;
        assert_eq!(target(&world.balancer(&web)), "HTTP:10256/healthz");
        assert_eq!(traffic().blocked, [""; 0]);
    }
}
