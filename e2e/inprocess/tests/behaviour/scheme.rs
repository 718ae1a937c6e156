//! Internal or public: never public by mistake, and never replaced unasked.

use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn only_a_plain_no_makes_a_load_balancer_public() {
    let cases = [
        ("internal", "true", true),
        ("internal", "0.0.0.0/0", true),
        ("internal", "False", true),
        ("internal", "false", false),
        ("internal", "", false),
        ("scheme", "internal", true),
        ("scheme", "internet-facing", false),
    ];
    for kind in KINDS {
        let world = World::running();
        let services = (0..)
            .zip(cases)
            .map(|(n, (key, value, _))| world.apply(kind.numbered(n).with(key, value)));
        let services: Vec<_> = services.collect();
        world.settle().await;

        let account = &world.account;
        for (service, (key, value, internal)) in services.iter().zip(cases) {
            let balancer = world.balancer(service);
            assert_eq!(balancer.internal, internal, "{key}: {value}");
            let subnets = if internal { &account.private_subnets } else { &account.public_subnets };
            assert_eq!(balancer.subnets, set(subnets));
        }
        world.assert_healthy(&services[0]);
        world.assert_warned(&services[2], &["internal", "False"]);
        world.assert_warned(&services[5], &["DiffersFromGoController", "scheme"]);
        world.assert_quiet_restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn making_a_public_service_internal_warns_that_it_is_still_public() {
    for kind in KINDS {
        for (key, value) in [("internal", "true"), ("scheme", "internal")] {
            let world = World::running();
            let web = world.create(kind.web()).await;
            let mark = world.mark();
            world.update(&web, |it| it.with(key, value)).await;
            world.assert_warned(&web, &["SettingNotApplied", "internet-facing"]);
            world.assert_quiet_restart().await;
            world.assert_no_aws_writes(mark);

            world.add_node();
            world.update(&web, |it| it.without(key)).await;
            world.assert_healthy(&web);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_internal_load_balancer_stays_where_it_is_when_the_annotation_goes() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web().with("internal", "true")).await;
        let mark = world.mark();
        world.update(&web, |it| it.without("internal")).await;
        world.assert_warned(&web, &["SettingNotApplied", "internal"]);
        world.assert_no_aws_writes(mark);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unclear_wish_for_privacy_creates_nothing() {
    for kind in KINDS {
        for (key, value, hint) in [
            ("internl", "true", "internal"),
            ("Internal", "true", "internal"),
            ("schema", "internal", "scheme"),
            ("scheme", "private", "internet-facing"),
        ] {
            let world = World::running();
            let web = world.create(kind.web().with(key, value)).await;
            world.assert_nothing_left();
            world.assert_warned(&web, &["InvalidConfiguration", key, hint]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn annotations_that_disagree_never_give_a_public_load_balancer() {
    for (internal, scheme) in [("true", "internet-facing"), ("false", "internal")] {
        let world = World::running();
        let web =
            world.create(Network.web().with("internal", internal).with("scheme", scheme)).await;
        assert!(world.find_balancer(&web).is_none_or(|balancer| balancer.internal));
        world.assert_warned(&web, &["scheme"]);
    }
}
