//! A mistake is explained, costs no traffic, and is not sent to AWS again and again.

use crate::prelude::*;

/// An annotation, a value that it must not have, and a word from what the message says is allowed.
type Mistake = (&'static str, &'static str, &'static str);

const ON_BOTH: &[Mistake] = &[
    ("cross-zone-load-balancing-enabled", "maybe", "true"),
    ("access-log-enabled", "sometimes", "true"),
    ("healthcheck-protocol", "ICMP", "HTTP"),
    ("healthcheck-port", "70000", "traffic-port"),
    ("healthcheck-interval", "4", "300"),
    ("healthcheck-interval", "often", "300"),
    ("healthcheck-healthy-threshold", "11", "10"),
    ("healthcheck-unhealthy-threshold", "-1", "10"),
    ("ssl-cert", "my-certificate", "ARN"),
    ("additional-resource-tags", "aws:team=web", "128"),
];
const ON_CLASSIC: &[Mistake] = &[
    ("proxy-protocol", "yes", "*"),
    ("backend-protocol", "grpc", "https"),
    ("connection-idle-timeout", "4001", "4000"),
    ("connection-draining-enabled", "drain", "true"),
    ("connection-draining-timeout", "99999999999999999999", "3600"),
    ("access-log-emit-interval", "10", "60"),
    ("healthcheck-timeout", "61", "60"),
    ("security-groups", "front", "sg-"),
    ("extra-security-groups", "*", "sg-"),
];
const ON_NETWORK: &[Mistake] = &[
    ("target-group-attributes", "stickiness.enabled=true", "proxy_protocol_v2.enabled"),
    ("target-group-attributes", "proxy_protocol_v2.enabled=maybe", "true"),
    ("eip-allocations", "203.0.113.7", "eipalloc-"),
    ("private-ipv4-addresses", "10.0.0.300", "IPv4"),
];

fn mistakes(kind: Kind) -> impl Iterator<Item = Mistake> {
    ON_BOTH.iter().chain(kind.either(ON_CLASSIC, ON_NETWORK)).copied()
}

#[tokio::test(start_paused = true)]
async fn an_invalid_annotation_on_a_new_service_is_explained_and_creates_nothing() {
    for kind in KINDS {
        let world = World::running();
        let mark = world.mark();
        for (n, (key, value, allowed)) in (0..).zip(mistakes(kind)) {
            let web = world.apply(kind.numbered(n).with("ssl-cert", CERTIFICATE).with(key, value));
            sleep(PROMPTLY).await;
            world.assert_warned(&web, &["InvalidConfiguration", key, value, allowed]);
        }
        world.assert_no_aws_writes(mark);
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalid_annotation_freezes_the_settings_while_targets_follow_the_nodes() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web().with("ssl-cert", CERTIFICATE).ranges(&[OFFICE])).await;
        for (key, value, allowed) in mistakes(kind) {
            let mark = world.mark();
            world.edit(&web, |it| it.ports(TWO_PORTS).with(key, value));
            world.add_node();
            sleep(PROMPTLY).await;
            world.assert_warned(&web, &["InvalidConfiguration", key, value, allowed]);
            assert_eq!(world.writes_since(mark), [register(kind)], "{key}");
            world.assert_serving(&web);
            world.edit(&web, |it| it.without(key).with("ssl-cert", CERTIFICATE));
        }
        world.settle().await;
        assert_eq!(world.balancer(&web).listeners.len(), 2);
        world.assert_healthy(&web);
    }
}

#[tokio::test(start_paused = true)]
async fn a_mistake_is_reported_once_and_not_retried() {
    for kind in KINDS {
        let world = World::running();
        let web = world.apply(kind.web().with("healthcheck-interval", "often"));
        sleep(PROMPTLY).await;
        let mark = world.mark();
        sleep(Duration::from_mins(4)).await;
        assert_eq!(world.calls_since(mark), []);
        world.await_check().await;
        world.restart().await;
        world.assert_no_writes(mark);
        assert_eq!(world.warnings(&web).len(), 1);

        world.update(&web, |it| it.with("healthcheck-interval", "20")).await;
        world.assert_healthy(&web);
    }
}

#[tokio::test(start_paused = true)]
async fn every_mistake_on_a_service_is_reported_together() {
    let world = World::running();
    let web = world
        .create(Classic.web().with("healthcheck-port", "web").with("proxy-protocol", "v2"))
        .await;
    world.assert_warned(&web, &["healthcheck-port"]);
    world.assert_warned(&web, &["proxy-protocol"]);
}

#[tokio::test(start_paused = true)]
async fn a_spec_that_aws_cannot_serve_is_explained_and_creates_nothing() {
    let preserving =
        Network.web().with("target-group-attributes", "preserve_client_ip.enabled=false");
    for (manifest, word) in [
        (Classic.web().protocol("UDP"), "UDP"),
        (Network.web().protocol("SCTP"), "SCTP"),
        (Network.web().ports(TWO_PORTS).protocol("UDP"), "UDP"),
        (Network.web().ports(&[]), "port"),
        (Classic.web().spec("sessionAffinity", "ClientIP"), "sessionAffinity"),
        (Network.web().spec("loadBalancerIP", "203.0.113.7"), "loadBalancerIP"),
        (Classic.web().with("healthcheck-timeout", "10"), "interval"),
        (Classic.web().with("access-log-enabled", "true"), "access-log-s3-bucket-name"),
        (Network.web().with("access-log-enabled", "true"), "access-log-s3-bucket-name"),
        (Network.web().with("subnets", " , "), "subnets"),
        (preserving.protocol("UDP"), "preserve_client_ip"),
    ] {
        let world = World::running();
        let web = world.create(manifest).await;
        world.assert_warned(&web, &["InvalidConfiguration", word]);
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn an_annotation_for_the_other_kind_or_another_controller_is_named() {
    for (kind, key, value) in [
        (Network, "extra-security-groups", "sg-0123456789abcdef0"),
        (Classic, "target-group-attributes", "proxy_protocol_v2.enabled=true"),
        (Classic, "eip-allocations", "eipalloc-0123456789abcdef0"),
        (Classic, "private-ipv4-addresses", "10.0.0.200"),
        (Network, "nlb-target-type", "ip"),
        (Network, "name", "shop"),
        (Classic, "type", "alb"),
    ] {
        let world = World::running();
        let web = world.create(kind.web().with(key, value)).await;
        world.assert_warned(&web, &[key]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_annotation_gets_a_suggestion_and_the_service_is_served() {
    for kind in KINDS {
        let world = World::running();
        let web = world
            .create(kind.web().with("healthcheck-intervall", "20").with("ssl-crt", CERTIFICATE))
            .await;
        world.assert_warned(&web, &["ssl-crt", "ssl-cert"]);
        world.assert_warned(&web, &["healthcheck-intervall"]);
        world.assert_serving(&web);
        world.assert_quiet_restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_enormous_value_gives_a_message_that_the_api_server_accepts() {
    let world = World::running();
    let web = world.create(Classic.web().with("healthcheck-port", &"é".repeat(100_000))).await;
    assert!(world.condition(&web, "Degraded").unwrap().len() < 32 * 1024);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_record_stops_neither_serving_nor_deletion() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        let record =
            json!({"type": "evenkeel.io/Record", "reason": "Bookkeeping", "message": "{[?"});
        world.edit(&web, |it| it.patch(&json!({"status": {"conditions": [record]}})));
        world.add_node();
        world.restart().await;
        world.assert_serving(&web);
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}
