//! Nothing is left, whatever the annotations say by then and however long AWS takes.

use crate::prelude::*;

const TEN_MINUTES: Duration = Duration::from_mins(10);

/// The Service is deleted between one leader's crash and the next one's start.
async fn assert_a_new_leader_removes(world: &World, service: &Service) {
    world.crash();
    world.delete(service);
    world.start();
    world.until_released(service).await;
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn deleting_a_service_removes_everything_made_for_it() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world.create(kind.web().ports(TWO_PORTS).ranges(&[OFFICE]).local(32000)).await;
        world.assert_healthy(&web);

        world.remove(&web).await;
        world.assert_nothing_left();
        assert_eq!(world.object(&web), None);
        assert_eq!(world.warnings(&web), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn becoming_cluster_ip_cleans_up_though_the_same_edit_changes_the_kind() {
    for (kind, other) in [(Network, Classic), (Classic, Network)] {
        for while_stopped in [false, true] {
            let world = World::running();
            let web = world.create(kind.web()).await;
            world.edit(&web, |it| it.cluster_ip().kind(other));
            if while_stopped {
                world.crash();
                world.start();
            }
            world.until_released(&web).await;

            world.assert_nothing_left();
            assert_eq!(world.object(&web).unwrap()["status"]["conditions"], json!([]));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_becomes_a_load_balancer_again_mid_clean_up_is_served() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world.create(kind.web()).await;
        world.edit(&web, Manifest::cluster_ip);
        world.until("it is deleted", || world.find_balancer(&web).is_none()).await;
        world.update(&web, |it| it.spec("type", "LoadBalancer").ports(&[(80, 30081)])).await;
        world.assert_healthy(&web);

        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn editing_the_kind_warns_and_keeps_the_existing_load_balancer_in_service() {
    for (kind, other) in [(Network, Classic), (Classic, Network)] {
        let world = World::running();
        let web = world.create(kind.web()).await;
        world.update(&web, |it| it.kind(other)).await;
        world.assert_warned(&web, &["aws-load-balancer-type"]);
        world.assert_quiet_restart().await;

        world.add_node();
        world.update(&web, |it| it.ports(TWO_PORTS)).await;
        assert_eq!(world.balancer(&web).kind, kind);
        assert_eq!(world.balancer(&web).listeners.len(), 2);
        world.assert_serving(&web);

        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn deletion_removes_both_kinds_where_an_older_release_made_both() {
    let world = World::stopped();
    let web = world.inherit(Classic, Network.web(), &GoBuilt::default());
    let (name, subnet) = (web.balancer_name(), &world.account.public_subnets[0]);
    world.act(
        Api::ElbV2,
        "CreateLoadBalancer",
        &format!("Name={name} Type=network Subnets.member.1={subnet}"),
    );
    world.start();
    world.remove(&web).await;
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn what_we_made_is_removed_after_the_type_became_external() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        world.update(&web, |it| it.with("type", "external")).await;
        world.restart().await;
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn invalid_annotations_do_not_stand_in_the_way_of_deletion() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world.create(kind.web().ranges(&[OFFICE])).await;
        world
            .update(&web, |it| it.with("healthcheck-interval", "soon").ranges(&["nonsense"]))
            .await;
        world.restart().await;
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn rules_on_a_node_group_without_the_cluster_tag_are_found_again() {
    for kind in KINDS {
        let world = World::running();
        world.untag(&world.account.node_security_group, &world.account.cluster_tag());
        let web = world.create(kind.web()).await;
        world.assert_healthy(&web);
        world.restart().await;
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn rules_on_an_untagged_group_go_though_its_node_left_while_we_were_down() {
    for kind in KINDS {
        let world = World::running();
        let group = world.add_group("untagged");
        let node = world.add_node_on(world.ordinary_instance().groups([&group]));
        let web = world.create(kind.web()).await;
        world.assert_healthy(&web);

        world.stop().await;
        world.delete_node(&node);
        world.aws.remove_instance(&node.id).unwrap();
        world.delete(&web);
        world.start();
        world.until_released(&web).await;
        world.assert_nothing_left();
        assert_eq!(world.rules(&group), set([""; 0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lingering_interface_keeps_the_finalizer_on_across_restarts() {
    for (kind, config) in [(Classic, ""), (Network, MANAGED)] {
        let world = World::configured(config);
        world.aws.set_linger(TEN_MINUTES);
        let web = world.create(kind.web()).await;
        let mark = world.mark();
        world.delete(&web);
        for _ in 0..3 {
            sleep(Duration::from_mins(3)).await;
            assert!(world.has_finalizer(&web));
            world.crash();
            world.start();
        }
        assert!(world.until_released(&web).await < Duration::from_secs(100));
        world.assert_nothing_left();
        assert!(world.writes_since(mark).len() < 300, "polled more often than every two seconds");
    }
}

#[tokio::test(start_paused = true)]
async fn others_are_served_in_their_normal_time_while_a_deletion_waits_ten_minutes() {
    let mut times = Vec::new();
    for is_waiting in [false, true] {
        let world = World::running();
        world.aws.configure(|it| {
            it.latency = evenkeel_sim::Latency::fixed(Duration::from_millis(300));
            it.lag = Lag::NONE;
        });
        world.aws.set_linger(TEN_MINUTES);
        let slow = world.create(Classic.web()).await;
        let start = tokio::time::Instant::now();
        if is_waiting {
            world.delete(&slow);
        }
        let mut total = Duration::ZERO;
        for (n, kind) in (0..).zip(KINDS) {
            sleep(Duration::from_mins(1)).await;
            let other = world.apply(kind.numbered(n));
            total += world.until_served(&other).await;
            let node = world.add_node();
            total +=
                world.until("it is a target", || world.targets(&other).contains(&node.id)).await;
        }
        times.push(total);
        if is_waiting {
            world.until_released(&slow).await;
            assert!(
                (TEN_MINUTES..TEN_MINUTES + Duration::from_secs(45)).contains(&start.elapsed())
            );
        }
    }
    assert!(times[1] <= times[0] + Duration::from_secs(1), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn deletion_resumes_after_the_load_balancer_itself_is_gone() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world.create(kind.web()).await;
        for action in ["DeleteTargetGroup", "DeleteSecurityGroup"] {
            break_calls(&world, Match::action(action).always());
        }
        world.delete(&web);
        sleep(Duration::from_mins(2)).await;
        assert!(world.find_balancer(&web).is_none() && world.has_finalizer(&web));
        world.assert_warned(&web, &["Failed"]);

        world.crash();
        world.aws.clear_faults();
        world.start();
        world.until_released(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn deleting_what_someone_else_already_deleted_is_silent() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let web = world.create(kind.web()).await;
        world.act_on(&web, "DeleteLoadBalancer", "");
        world.remove(&web).await;
        world.settle().await;
        world.assert_nothing_left();
        assert_eq!(world.warnings(&web), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_that_lands_after_the_deletion_began_is_still_removed() {
    for (kind, action) in [
        (Classic, "CreateSecurityGroup"),
        (Classic, "CreateLoadBalancer"),
        (Network, "CreateLoadBalancer"),
        (Network, "CreateTargetGroup"),
    ] {
        for crashes in [false, true] {
            let world = World::running();
            let hold = world.aws.hold_before(Match::action(action));
            let web = world.apply(kind.web());
            world.until_held(&hold).await;
            world.delete(&web);
            if crashes {
                world.crash();
                world.start();
            }
            sleep(Duration::from_secs(90)).await;
            assert!(world.has_finalizer(&web), "{action}, crashes: {crashes}");

            hold.release();
            world.until_released(&web).await;
            world.assert_nothing_left();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_without_an_address_comes_off_after_two_minutes_of_absence() {
    let world = World::stopped();
    let web = world.apply(Network.web().patch(&json!({"metadata": {"finalizers": [FINALIZER]}})));
    world.delete(&web);
    let mark = world.mark();
    world.start();
    let waited = world.until_released(&web).await;
    assert!((120..180).contains(&waited.as_secs()), "{waited:?}");
    world.assert_no_aws_writes(mark);
}

#[tokio::test(start_paused = true)]
async fn forcing_the_finalizer_off_leaks_nothing_while_we_run() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        world.edit(&web, Manifest::without_finalizers);
        world.delete(&web);
        world.until("nothing is left", || world.leftovers().is_empty()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn other_finalizers_and_conditions_are_left_alone() {
    let world = World::running();
    let theirs = json!({
        "metadata": {"finalizers": ["example.com/dns"]},
        "status": {"conditions": [{"type": "example.com/Published", "status": "True"}]},
    });
    let web = world.create(Network.web().patch(&theirs)).await;
    world.remove(&web).await;

    let object = world.object(&web).unwrap();
    assert_eq!(object["metadata"]["finalizers"], theirs["metadata"]["finalizers"]);
    assert_eq!(object["status"]["conditions"], theirs["status"]["conditions"]);
    assert_eq!(world.hostname(&web), None);
}

#[tokio::test(start_paused = true)]
async fn a_service_deleted_while_a_new_leader_cannot_yet_read_its_resources_leaks_nothing() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        world.aws.configure(|it| it.lag = Lag::fixed_for_reads(Duration::from_mins(1)));
        let web = world.apply(kind.web());
        world.until_served(&web).await;
        assert_a_new_leader_removes(&world, &web).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_protected_nlb_keeps_serving_and_says_why_it_is_not_deleted() {
    let world = World::running();
    let web = world.create(Network.web()).await;
    let protect = |on| {
        let attribute = "Attributes.member.1.Key=deletion_protection.enabled";
        let parameters = format!("{attribute} Attributes.member.1.Value={on}");
        world.act_on(&web, "ModifyLoadBalancerAttributes", &parameters);
    };
    protect(true);
    world.delete(&web);
    world.settle().await;
    world.assert_warned(&web, &["OperationNotPermitted"]);
    world.assert_serving(&web);

    protect(false);
    world.until_released(&web).await;
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_cannot_yet_find_what_reads_show_is_tried_again() {
    for (kind, action) in [
        (Classic, "CreateSecurityGroup"),
        (Classic, "CreateLoadBalancer"),
        (Network, "CreateLoadBalancer"),
        (Network, "CreateTargetGroup"),
    ] {
        let world = World::running();
        let lag = Lag::fixed(Duration::from_secs(20));
        world.aws.configure(|it| it.lag = Lag { stale_reads: 0.0, ..lag });
        let hold = world.aws.hold_reply(Match::action(action));
        let web = world.apply(kind.web());
        world.until_held(&hold).await;
        assert_a_new_leader_removes(&world, &web).await;
    }
}

#[tokio::test(start_paused = true)]
async fn reads_that_disagree_about_a_load_balancer_are_retried_without_a_warning() {
    let world = World::running();
    let web = world.create(Network.web()).await;
    world.restart().await;
    let lagging = Match::action("DescribeListeners").times(2);
    world.aws.fail(lagging, StatusCode::BAD_REQUEST, "LoadBalancerNotFound");
    world.remove(&web).await;
    world.assert_nothing_left();
    assert_eq!(world.warnings(&web), [""; 0]);
}
