//! Ports, TLS and the proxy protocol.

use crate::prelude::*;

fn secured(kind: Kind) -> Manifest {
    kind.web().with("ssl-cert", CERTIFICATE)
}

#[tokio::test(start_paused = true)]
async fn ports_come_and_go_without_disturbing_the_one_that_stays() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world.create(kind.web().ports(TWO_PORTS).ranges(&[OFFICE])).await;
        let traffic = world.follow_traffic(&web, 443);
        world.update(&web, |it| it.ports(&[(443, 30443), (8443, 30844)])).await;

        assert_eq!(world.balancer(&web).routes(), "TCP:443>TCP:30443 TCP:8443>TCP:30844");
        world.assert_healthy(&web);
        assert_eq!(traffic().blocked, [""; 0]);
        assert_eq!(world.aws.snapshot().target_groups.len(), kind.either(0, 2));
        world.assert_quiet_restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn two_ports_can_swap_their_node_ports_and_a_port_can_be_renumbered() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web().ports(TWO_PORTS)).await;
        for (ports, routes) in [
            ([(80, 30443), (443, 30080)], "TCP:80>TCP:30443 TCP:443>TCP:30080"),
            ([(81, 30443), (443, 30080)], "TCP:81>TCP:30443 TCP:443>TCP:30080"),
        ] {
            world.update(&web, |it| it.ports(&ports)).await;
            assert_eq!(world.balancer(&web).routes(), routes);
            world.assert_healthy(&web);
        }
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn an_nlb_port_changes_between_tcp_and_udp() {
    let world = World::running();
    let web = world.create(Network.web()).await;
    for protocol in ["UDP", "TCP"] {
        world.update(&web, |it| it.protocol(protocol)).await;
        assert_eq!(world.balancer(&web).routes(), format!("{protocol}:80>{protocol}:30080"));
        world.assert_healthy(&web);
    }
    assert!(world.node_rules().iter().all(|rule| !rule.starts_with("udp")));
}

#[tokio::test(start_paused = true)]
async fn a_port_without_a_node_port_gets_no_listener_and_a_warning() {
    for kind in KINDS {
        let world = World::running();
        let ports = json!([{"port": 80, "nodePort": 30080}, {"port": 8081}]);
        let web = world.create(kind.web().spec("ports", ports)).await;
        assert_eq!(world.balancer(&web).routes(), "TCP:80>TCP:30080");
        world.assert_warned(&web, &["8081", "nodePort"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_certificate_follows_its_annotation() {
    for kind in KINDS {
        let steps = [(CERTIFICATE, CERTIFICATE), (RENEWED, RENEWED), ("", ""), (RENEWED, RENEWED)];
        let certificate = |it: &Balancer| it.first().certificate.clone().unwrap_or_default();
        follow_annotation(kind.web(), "ssl-cert", &steps, certificate).await;
    }
}

#[tokio::test(start_paused = true)]
async fn ssl_ports_selects_by_number_or_name() {
    let steps = [("443", "443"), ("p80", "80"), ("", "80 443"), ("p443", "443"), ("*", "80 443")];
    for kind in KINDS {
        follow_annotation(secured(kind).ports(TWO_PORTS), "ssl-ports", &steps, |it| {
            let secured =
                it.listeners.iter().filter(|(_, listener)| listener.certificate.is_some());
            secured.map(|(port, _)| port.to_string()).collect::<Vec<_>>().join(" ")
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_backend_protocol_decides_both_sides_of_a_classic_listener() {
    let steps = [
        ("http", "HTTP:80>HTTP:30080 HTTPS:443>HTTP:30443 TCP:30080"),
        ("https", "TCP:80>TCP:30080 HTTPS:443>HTTPS:30443 SSL:30080"),
        ("ssl", "TCP:80>TCP:30080 SSL:443>SSL:30443 SSL:30080"),
        ("tcp", "TCP:80>TCP:30080 SSL:443>TCP:30443 TCP:30080"),
        ("", "TCP:80>TCP:30080 SSL:443>TCP:30443 TCP:30080"),
    ];
    let manifest = secured(Classic).ports(TWO_PORTS).with("ssl-ports", "443");
    let read = |it: &Balancer| format!("{} {}", it.routes(), it.first().check);
    follow_annotation(manifest, "backend-protocol", &steps, read).await;
}

#[tokio::test(start_paused = true)]
async fn an_nlb_speaks_tls_to_the_nodes_only_for_the_backend_protocol_ssl() {
    let (tls, tcp) = ("TLS:80>TLS:30080", "TLS:80>TCP:30080");
    let steps = [("ssl", tls), ("tcp", tcp), ("ssl", tls), ("", tcp)];
    follow_annotation(secured(Network), "backend-protocol", &steps, Balancer::routes).await;
}

#[tokio::test(start_paused = true)]
async fn the_negotiation_policy_follows_its_annotation_and_returns_to_the_default() {
    const OLDER: &str = "ELBSecurityPolicy-TLS-1-1-2017-01";
    const DEFAULT: &str = "ELBSecurityPolicy-2016-08";
    let steps = [(TLS_1_2, TLS_1_2), (OLDER, OLDER), ("", DEFAULT), (TLS_1_2, TLS_1_2)];
    for kind in KINDS {
        let policy = |it: &Balancer| it.first().ssl_policy.clone().unwrap_or_default();
        follow_annotation(secured(kind), "ssl-negotiation-policy", &steps, policy).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_proxy_protocol_follows_its_annotation_on_every_classic_port() {
    let steps = [("*", "2"), ("", "0"), ("*", "2")];
    follow_annotation(Classic.web().ports(TWO_PORTS), "proxy-protocol", &steps, |it| {
        it.listeners.values().filter(|listener| listener.proxy_protocol).count().to_string()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn classic_policies_have_the_go_controllers_names_and_move_with_the_node_port() {
    let world = World::running();
    let manifest =
        secured(Classic).with("proxy-protocol", "*").with("ssl-negotiation-policy", TLS_1_2);
    let web = world.create(manifest).await;
    world.update(&web, |it| it.ports(&[(80, 30081)])).await;

    let mut balancer = world.aws.snapshot().classic_load_balancers[&web.balancer_name()].clone();
    balancer.backend_policies.retain(|_, policies| !policies.is_empty());
    assert_eq!(balancer.backend_policies, [(30081, set(["k8s-proxyprotocol-enabled"]))].into());
    assert_eq!(
        balancer.listeners[&80].policies,
        set([format!("k8s-SSLNegotiationPolicy-{TLS_1_2}")])
    );
}

#[tokio::test(start_paused = true)]
async fn an_nlb_listener_changes_between_tcp_and_tls_in_place() {
    let world = World::running();
    let web = world.create(Network.web()).await;
    for (certificate, routes) in
        [(Some(CERTIFICATE), "TLS:80>TCP:30080"), (None, "TCP:80>TCP:30080")]
    {
        let mark = world.mark();
        world.update(&web, |it| it.set("ssl-cert", certificate)).await;
        assert_eq!(world.balancer(&web).routes(), routes);
        assert_eq!(world.writes_since(mark), ["ModifyListener"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_certificate_is_changed_in_place() {
    for kind in KINDS {
        let world = World::running();
        world.grant(&["SetLoadBalancerListenerSSLCertificate"]);
        let web = world.create(secured(kind)).await;
        let mark = world.mark();
        world.update(&web, |it| it.with("ssl-cert", RENEWED)).await;
        let action = kind.either("SetLoadBalancerListenerSSLCertificate", "ModifyListener");
        assert_eq!(world.writes_since(mark), [action]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_certificate_leaves_the_listener_that_was_repaired_by_hand() {
    let world = World::running();
    world.grant(&["SetLoadBalancerListenerSSLCertificate"]);
    let web = world.create(secured(Classic)).await;
    let swap = format!("LoadBalancerPort=80 SSLCertificateId={RENEWED}");
    world.act_on(&web, "SetLoadBalancerListenerSSLCertificate", &swap);
    world.aws.delete_certificate(CERTIFICATE);
    let traffic = world.follow_traffic(&web, 80);
    world.await_check().await;

    assert_eq!(world.balancer(&web).first().certificate.as_deref(), Some(RENEWED));
    assert_eq!(traffic().blocked, [""; 0]);
    world.assert_warned(&web, &["CertificateNotFound"]);
}

#[tokio::test(start_paused = true)]
async fn without_the_permission_a_classic_listener_is_recreated_with_its_policy() {
    let world = World::running();
    let web = world.create(secured(Classic).with("ssl-negotiation-policy", TLS_1_2)).await;
    world.update(&web, |it| it.with("ssl-cert", RENEWED)).await;

    let listener = world.balancer(&web).first().clone();
    assert_eq!(listener.certificate.as_deref(), Some(RENEWED));
    assert_eq!(listener.ssl_policy.as_deref(), Some(TLS_1_2));
    world.assert_healthy(&web);
}

#[tokio::test(start_paused = true)]
async fn a_certificate_that_aws_refuses_leaves_the_old_listener_working() {
    for kind in KINDS {
        for before in [kind.web(), secured(kind).with("ssl-negotiation-policy", TLS_1_2)] {
            let world = World::running();
            world.aws.delete_certificate(RENEWED);
            let web = world.create(before).await;
            let tls = |it: Balancer| {
                (it.routes(), it.first().certificate.clone(), it.first().ssl_policy.clone())
            };
            let working = tls(world.balancer(&web));
            world.update(&web, |it| it.with("ssl-cert", RENEWED)).await;
            assert_eq!(tls(world.balancer(&web)), working);
            world.assert_warned(&web, &["CertificateNotFound"]);

            // Each attempt on a Classic load balancer takes the listener down for a moment.
            let traffic = world.follow_traffic(&web, 80);
            sleep(3 * CHECK_PERIOD).await;
            assert!(traffic().blocked.len() <= 4, "{:?}", traffic().blocked);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_nlb_does_not_apply_classic_annotations_and_names_each() {
    let world = World::running();
    let classic_only = [
        ("proxy-protocol", "*"),
        ("connection-idle-timeout", "120"),
        ("connection-draining-enabled", "true"),
        ("connection-draining-timeout", "30"),
        ("access-log-emit-interval", "5"),
        ("healthcheck-timeout", "7"),
    ];
    let manifest = classic_only.iter().fold(Network.web(), |it, (key, value)| it.with(key, value));
    let web = world.create(manifest).await;

    world.assert_serving(&web);
    let listener = world.balancer(&web).first().clone();
    assert!(!listener.proxy_protocol && listener.timeout != 7);
    for (key, _) in &classic_only {
        world.assert_warned(&web, &[key]);
    }
    world.assert_warned(&web, &["proxy-protocol", "target-group-attributes"]);
    world.assert_quiet_restart().await;
}
