//! Who may connect.

use crate::prelude::*;

const ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// The ranges of the rules that admit clients.
fn admitted(world: &World, web: &Service) -> BTreeSet<String> {
    let ranges = |rules: BTreeSet<String>, prefix: &str| {
        let clients = rules.iter().filter(|rule| !rule.contains("/health="));
        set(clients.filter_map(|rule| rule.strip_prefix(prefix)?.split(' ').next()))
    };
    let balancer = world.balancer(web);
    let on_nodes = ranges(world.node_rules(), "tcp 30080 ");
    let Some(group) = balancer.groups.first() else { return on_nodes };
    let on_balancer = ranges(world.rules(group), "tcp 80 ");
    assert!(balancer.kind == Classic || on_nodes == on_balancer, "{on_nodes:?}");
    on_balancer
}

#[tokio::test(start_paused = true)]
async fn rules_equal_the_list_after_every_edit() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world.apply(kind.web());
        let traffic = world.follow_traffic(&web, 80);
        for ranges in [&[OFFICE][..], &[OFFICE, PARTNER], &[PARTNER]] {
            world.update(&web, |it| it.ranges(ranges)).await;
            assert_eq!(admitted(&world, &web), set(ranges.iter().copied()));
        }
        assert_eq!(traffic().exposed, [""; 0]);
        assert!(world.leftovers().iter().all(|left| !left.contains(OFFICE)));
        world.assert_quiet_restart().await;

        world.update(&web, |it| it.ranges(&[])).await;
        assert_eq!(admitted(&world, &web), set(["0.0.0.0/0"]));
    }
}

#[tokio::test(start_paused = true)]
async fn narrowing_and_widening_never_block_a_client_allowed_throughout() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world.create(kind.web()).await;
        let traffic = world.follow_traffic(&web, 80);
        for range in [OFFICE, "192.0.2.0/25", "0.0.0.0/0"] {
            world.update(&web, |it| it.ranges(&[range])).await;
            assert_eq!(world.is_open_to_all(&web), range == "0.0.0.0/0");
        }
        assert_eq!(traffic().blocked, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_annotation_applies_only_while_the_field_is_empty() {
    for kind in KINDS {
        let world = World::running();
        let web =
            world.create(kind.web().with(ANNOTATION, &format!(" {OFFICE} , {PARTNER}\n"))).await;
        assert_eq!(admitted(&world, &web), set([OFFICE, PARTNER]));
        world.update(&web, |it| it.ranges(&[OFFICE])).await;
        assert_eq!(admitted(&world, &web), set([OFFICE]));
        world.update(&web, |it| it.ranges(&[]).with(ANNOTATION, PARTNER)).await;
        assert_eq!(admitted(&world, &web), set([PARTNER]));
        world.assert_quiet_restart().await;
        world.update(&web, |it| it.without(ANNOTATION)).await;
        assert!(world.is_open_to_all(&web));
    }
}

#[tokio::test(start_paused = true)]
async fn ranges_are_normalised_and_counted_once() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world
            .create(kind.web().ranges(&[OFFICE, OFFICE, " 192.0.2.7/24", "10.1.2.3/16"]))
            .await;
        assert_eq!(admitted(&world, &web), set([OFFICE, "10.1.0.0/16"]));
        world.assert_healthy(&web);
        world.assert_quiet_restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_ipv6_range_gets_a_rule_of_its_own_family() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world.create(kind.web().ranges(&[OFFICE, "2001:DB8:0::/32"])).await;
        assert_eq!(admitted(&world, &web), set([OFFICE, "2001:db8::/32"]));
        world.assert_quiet_restart().await;

        world.update(&web, |it| it.ranges(&["2001:db8::/32"])).await;
        assert_eq!(admitted(&world, &web), set(["2001:db8::/32"]));
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_range_never_opens_a_load_balancer_to_all() {
    for kind in KINDS {
        for bad in ["192.0.2.0/33", "office", ","] {
            let world = World::running();
            let new = world.apply(kind.numbered(1).with(ANNOTATION, bad));
            let web = world.create(kind.web().with(ANNOTATION, OFFICE)).await;
            world.update(&web, |it| it.with(ANNOTATION, bad)).await;
            world.restart().await;

            assert!(world.find_balancer(&new).is_none(), "{bad}");
            assert_eq!(admitted(&world, &web), set([OFFICE]));
            world.assert_warned(&web, &["source-ranges", bad]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_in_a_new_group_gets_the_last_good_ranges_while_the_service_is_invalid() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web().with(ANNOTATION, OFFICE)).await;
        world.update(&web, |it| it.with(ANNOTATION, "office")).await;
        world.restart().await;
        world.add_node_on(world.ordinary_instance().groups([world.add_group("new-nodes")]));
        sleep(PROMPTLY).await;
        world.assert_serving(&web);
        assert!(!world.is_open_to_all(&web));
    }
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_key_blocks_creation_and_opens_no_existing_load_balancer() {
    let misspelt = [
        "service.beta.kubernetes.io/load-balancer-source-range",
        "service.beta.kubernetes.io/aws-load-balancer-source-ranges",
    ];
    for (kind, key) in KINDS.into_iter().zip(misspelt) {
        let world = World::running();
        let new = world.apply(kind.numbered(1).with(key, OFFICE));
        let web = world.create(kind.web().with(ANNOTATION, OFFICE)).await;
        assert!(world.find_balancer(&new).is_none());
        world.assert_warned(&new, &[key, "load-balancer-source-ranges"]);

        world.update(&web, |it| it.without(ANNOTATION).with(key, OFFICE)).await;
        assert!(!world.is_open_to_all(&web));
    }
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_range_is_closed_even_while_another_change_keeps_failing() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world.create(kind.web().with("ssl-cert", CERTIFICATE)).await;
        world.aws.delete_certificate(RENEWED);
        world.update(&web, |it| it.with("ssl-cert", RENEWED).ranges(&[OFFICE])).await;
        world.assert_warned(&web, &["CertificateNotFound"]);
        assert_eq!(admitted(&world, &web), set([OFFICE]));
    }
}

#[tokio::test(start_paused = true)]
async fn ranges_that_cannot_see_the_clients_address_are_reported() {
    let world = World::running();
    world.grant(BEYOND_THE_POLICY);
    let hidden = Network.web().with("target-group-attributes", "preserve_client_ip.enabled=false");
    let web = world.create(hidden.ranges(&[OFFICE])).await;
    world.assert_warned(&web, &["source ranges cannot work"]);
}
