//! Attributes of load balancers and target groups, and features that need more permissions.

use crate::prelude::*;

const GROUP_ATTRIBUTES: &str = "target-group-attributes";
const PROXY: &str = "proxy_protocol_v2.enabled=true";

async fn follow_attribute(manifest: Manifest, key: &str, attribute: &str, steps: &[(&str, &str)]) {
    follow_annotation(manifest, key, steps, |it| it.attribute(attribute)).await;
}

fn logged(kind: Kind) -> Manifest {
    kind.web().with("access-log-enabled", "true").with("access-log-s3-bucket-name", "logs")
}

fn cross_zone(kind: Kind) -> &'static str {
    kind.either("CrossZoneLoadBalancing.Enabled", "load_balancing.cross_zone.enabled")
}

#[tokio::test(start_paused = true)]
async fn cross_zone_balancing_follows_its_annotation() {
    let steps = [("true", "true"), ("F", "false"), ("1", "true"), ("", "false")];
    for kind in KINDS {
        follow_attribute(kind.web(), "cross-zone-load-balancing-enabled", cross_zone(kind), &steps)
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn access_logging_follows_its_annotation() {
    let steps = [("true", "true"), ("false", "false"), ("True", "true")];
    for kind in KINDS {
        let attribute = kind.either("AccessLog.Enabled", "access_logs.s3.enabled");
        follow_attribute(logged(kind), "access-log-enabled", attribute, &steps).await;

        let world = World::running();
        let web = world.create(logged(kind)).await;
        world.update(&web, |it| it.without("access-log-enabled")).await;
        assert_eq!(world.balancer(&web).attribute(attribute), "false");
        world.assert_quiet_restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_bucket_and_prefix_follow_their_annotations() {
    for kind in KINDS {
        let bucket = kind.either("AccessLog.S3BucketName", "access_logs.s3.bucket");
        let steps = [("logs", "logs"), ("archive", "archive")];
        follow_attribute(logged(kind), "access-log-s3-bucket-name", bucket, &steps).await;

        let prefix = kind.either("AccessLog.S3BucketPrefix", "access_logs.s3.prefix");
        let steps = [("web", "web"), ("shop/web", "shop/web"), ("", "")];
        follow_attribute(logged(kind), "access-log-s3-bucket-prefix", prefix, &steps).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_interval_follows_its_annotation() {
    let steps = [("5", "5"), ("60", "60"), ("5", "5"), ("", "60")];
    follow_attribute(logged(Classic), "access-log-emit-interval", "AccessLog.EmitInterval", &steps)
        .await;
}

#[tokio::test(start_paused = true)]
async fn connection_draining_follows_its_annotations() {
    let (key, steps) =
        ("connection-draining-enabled", [("true", "true"), ("", "false"), ("t", "true")]);
    follow_attribute(Classic.web(), key, "ConnectionDraining.Enabled", &steps).await;

    let (manifest, steps) =
        (Classic.web().with(key, "true"), [("30", "30"), ("90", "90"), ("", "300")]);
    follow_attribute(manifest, "connection-draining-timeout", "ConnectionDraining.Timeout", &steps)
        .await;
}

#[tokio::test(start_paused = true)]
async fn the_idle_timeout_follows_its_annotation() {
    let steps = [("3600", "3600"), ("5", "5"), ("", "60")];
    follow_attribute(
        Classic.web(),
        "connection-idle-timeout",
        "ConnectionSettings.IdleTimeout",
        &steps,
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn target_group_attributes_follow_their_annotation_and_return_to_the_default() {
    let steps = [
        ("preserve_client_ip.enabled=false,proxy_protocol_v2.enabled=true", "false true"),
        (PROXY, "true true"),
        ("preserve_client_ip.enabled=false", "false false"),
        ("", "true false"),
    ];
    follow_annotation(Network.web().ports(TWO_PORTS), GROUP_ATTRIBUTES, &steps, |it| {
        let groups = it.listeners.values().map(|listener| {
            let attributes = &listener.target_group.as_ref().unwrap().attributes;
            format!("{} {}", attributes["preserve_client_ip.enabled"], listener.proxy_protocol)
        });
        Vec::from_iter(set(groups)).join(" but also ")
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_replacement_target_group_has_its_attributes_before_it_gets_traffic() {
    let world = World::running();
    world.grant(BEYOND_THE_POLICY);
    let web = world.create(Network.web().with(GROUP_ATTRIBUTES, PROXY)).await;
    let hold = world.aws.hold_reply(Match::action("ModifyListener").always());
    world.edit(&web, |it| it.ports(&[(80, 30081)]));
    world.until_held(&hold).await;
    assert!(world.balancer(&web).first().proxy_protocol);
}

#[tokio::test(start_paused = true)]
async fn an_attribute_that_was_never_annotated_keeps_what_an_operator_set() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        let by_hand = kind.either(
            "LoadBalancerAttributes.CrossZoneLoadBalancing.Enabled=true",
            "Attributes.member.1.Key=load_balancing.cross_zone.enabled Attributes.member.1.Value=true",
        );
        world.act_on(&web, "ModifyLoadBalancerAttributes", by_hand);
        world.await_check().await;
        world
            .update(&web, |it| {
                it.with("access-log-enabled", "true").with("access-log-s3-bucket-name", "logs")
            })
            .await;
        assert_eq!(world.balancer(&web).attribute(cross_zone(kind)), "true");
    }
}

#[tokio::test(start_paused = true)]
async fn an_annotation_removed_while_we_were_down_is_still_undone() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web().with("cross-zone-load-balancing-enabled", "true")).await;
        world.edit(&web, |it| it.without("cross-zone-load-balancing-enabled"));
        world.crash();
        world.start();
        world.settle().await;
        assert_eq!(world.balancer(&web).attribute(cross_zone(kind)), "false");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_is_named_once_and_the_rest_works() {
    let world = World::running();
    let manifest = Network.web().with("cross-zone-load-balancing-enabled", "true");
    let web = world.create(manifest.with(GROUP_ATTRIBUTES, PROXY)).await;
    world.add_node();
    world.await_check().await;
    world.restart().await;

    world.assert_serving(&web);
    assert_eq!(world.balancer(&web).attribute(cross_zone(Network)), "true");
    world.assert_warned(&web, &["elasticloadbalancing:", "TargetGroupAttributes"]);
    let warnings = world.warnings(&web);
    assert_eq!(warnings.len(), set(&warnings).len(), "one was repeated: {warnings:?}");

    world.grant(BEYOND_THE_POLICY);
    world.await_check().await;
    assert!(world.balancer(&web).first().proxy_protocol);
    world.assert_healthy(&web);
}

#[tokio::test(start_paused = true)]
async fn the_go_controllers_features_meet_no_refusal_under_its_policy() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let manifest =
            logged(kind).with("ssl-cert", CERTIFICATE).with("ssl-negotiation-policy", TLS_1_2);
        let web = world.create(manifest.with("additional-resource-tags", "team=web")).await;
        world.update(&web, |it| it.ports(TWO_PORTS)).await;
        world.assert_healthy(&web);
        world.assert_quiet_restart().await;
        world.remove(&web).await;

        let is_denied = |code: &str| ["AccessDenied", "UnauthorizedOperation"].contains(&code);
        let mut calls = world.aws.calls();
        calls.retain(|call| matches!(&call.outcome, Outcome::Error(code) if is_denied(code)));
        // Only trying can tell whether tags may be read.
        assert!(calls.iter().all(|call| call.action == "DescribeTags"), "{calls:?}");
        assert!(calls.len() <= 2, "more than one try for each run of the controller");
    }
}
