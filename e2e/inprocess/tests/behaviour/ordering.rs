//! One queue: what happens when edits, Node changes, deletions and slow replies overlap.

use crate::prelude::*;

/// Deletes the Service while a reply is held. From then on nothing may be made or opened.
async fn delete_while_held(world: &World, web: &Service, hold: &evenkeel_sim::Hold) {
    world.delete(web);
    let deleted = world.mark();
    sleep(Duration::from_secs(3)).await;
    hold.release();
    world.until_released(web).await;
    world.settle().await;

    let undoes = |action: &String| {
        ["Delete", "Deregister", "Revoke"].iter().any(|it| action.starts_with(it))
    };
    let writes = world.writes_since(deleted);
    assert!(writes.iter().all(undoes), "after the deletion: {writes:?}");
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn deletion_wins_whichever_call_of_a_node_sync_is_held() {
    for kind in KINDS {
        for nth in 1.. {
            let world = World::running();
            let web = world.create(kind.web()).await;
            let hold = world.aws.hold_reply(Match::any().nth(nth));
            let group = world.add_group("new-nodes");
            world.add_node_on(world.ordinary_instance().groups([&group]));
            sleep(PROMPTLY).await;
            if !hold.is_reached() {
                assert!(nth > 3, "a Node in a new group needs a look-up, a rule and a target");
                break;
            }
            delete_while_held(&world, &web, &hold).await;
            assert!(world.rules(&group).is_empty());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn deletion_wins_whichever_write_of_the_creation_is_held() {
    for (kind, config) in VARIANTS {
        for nth in 1.. {
            let world = World::configured(config);
            let hold = world.aws.hold_reply(Match::writes().nth(nth));
            let web = world.apply(kind.web());
            world
                .until("held or served", || hold.is_reached() || world.hostname(&web).is_some())
                .await;
            if !hold.is_reached() {
                assert!(nth > 4);
                break;
            }
            delete_while_held(&world, &web, &hold).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_finalizer_is_on_before_the_first_write_and_off_after_the_last() {
    for kind in KINDS {
        let world = World::running();
        world.kube.refuse_service_writes(3);
        let hold = world.aws.hold_before(Match::writes());
        let web = world.apply(kind.web());
        world.until_held(&hold).await;
        assert!(world.has_finalizer(&web));
        hold.release();
        world.settle().await;

        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_comes_and_goes_during_a_slow_pass_ends_up_in_no_load_balancer() {
    for kind in KINDS {
        let world = World::running();
        let services: Vec<_> = (0..3).map(|n| world.apply(kind.numbered(n))).collect();
        world.settle().await;

        world.aws.delay(Match::action(register(kind)).times(3), Duration::from_secs(5));
        let passing = world.add_node();
        sleep(Duration::from_secs(1)).await;
        world.edit(&services[1], |it| it.ports(TWO_PORTS));
        sleep(Duration::from_secs(1)).await;
        world.delete_node(&passing);
        world.settle().await;

        world.assert_all_healthy(&services);
    }
}

#[tokio::test(start_paused = true)]
async fn the_retry_of_a_failed_node_sync_uses_the_newest_service() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        break_calls(&world, Match::action(register(kind)).always());
        world.add_node();
        sleep(PROMPTLY).await;

        world.aws.clear_faults();
        world.update(&web, |it| it.ports(&[(8080, 30081)])).await;
        world.await_check().await;

        assert_eq!(world.balancer(&web).routes(), "TCP:8080>TCP:30081");
        world.assert_healthy(&web);
    }
}

#[tokio::test(start_paused = true)]
async fn a_successor_of_the_same_name_waits_for_the_old_clean_up() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let old = world.create(kind.web()).await;
        let hold = world.aws.hold_before(Match::action("DeleteLoadBalancer"));
        world.delete(&old);
        world.until_held(&hold).await;
        world.edit(&old, Manifest::without_finalizers);
        let new = world.apply(kind.web());
        sleep(PROMPTLY).await;
        assert!(world.find_balancer(&new).is_none());

        hold.release();
        world.until_served(&new).await;
        world.settle().await;
        world.assert_healthy(&new);
        assert!(world.leftovers().iter().all(|left| !left.contains(&old.balancer_name())));
        world.remove(&new).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_relist_reveals_what_was_replaced_or_removed_while_the_watch_was_broken() {
    for kind in KINDS {
        let world = World::running();
        let (old, gone) = (world.apply(kind.web()), world.apply(kind.numbered(1)));
        world.settle().await;

        world.kube.stall_watches();
        for service in [&old, &gone] {
            world.delete(service);
            world.edit(service, Manifest::without_finalizers);
        }
        let new = world.apply(kind.web());
        world.delete_node(&world.nodes[0]);
        world.kube.expire_watches();
        world.until_served(&new).await;
        world.settle().await;

        world.assert_healthy(&new);
        world.remove(&new).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_relist_with_no_news_writes_nothing() {
    let world = World::running();
    world.apply(Classic.numbered(1));
    world.create(Network.web()).await;
    let mark = world.mark();
    world.kube.expire_watches();
    world.settle().await;
    world.assert_no_writes(mark);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_takes_minutes_is_not_waited_for() {
    for kind in KINDS {
        for action in ["DescribeLoadBalancers", "CreateLoadBalancer", register(kind)] {
            let world = World::running();
            let hold = world.aws.hold_reply(Match::action(action));
            let web = world.apply(kind.web());
            assert!(world.until_served(&web).await < Duration::from_mins(2), "{action}");
            assert!(hold.is_reached());

            hold.release();
            world.settle().await;
            world.assert_healthy(&web);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_write_that_fails_or_loses_its_reply_is_retried_before_the_periodic_check() {
    for (kind, config) in VARIANTS {
        for nth in 1..=7 {
            let world = World::configured(config);
            if nth % 2 == 0 {
                world.aws.lose_reply(Match::writes().nth(nth).times(4));
            } else {
                break_calls(&world, Match::writes().nth(nth).times(4));
            }
            let web = world.apply(kind.web().with("cross-zone-load-balancing-enabled", "true"));
            assert!(world.until_served(&web).await < Duration::from_mins(2));
            world.settle().await;
            world.assert_healthy(&web);

            world.remove(&web).await;
            world.assert_nothing_left();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_reported_only_while_it_lasts() {
    for kind in KINDS {
        let world = World::running();
        break_calls(&world, Match::action("CreateLoadBalancer").always());
        let web = world.apply(kind.web());
        sleep(Duration::from_mins(1)).await;
        world.assert_warned(&web, &["SyncLoadBalancerFailed", "CreateLoadBalancer"]);
        assert_eq!(world.warnings(&web).len(), 1);

        world.aws.clear_faults();
        world.until_served(&web).await;
        world.settle().await;
        world.assert_healthy(&web);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_status_write_is_retried() {
    let world = World::running();
    let hold = world.aws.hold_reply(Match::action("RegisterTargets"));
    let web = world.apply(Network.web());
    world.until_held(&hold).await;
    world.kube.refuse_service_writes(2);
    hold.release();
    assert!(world.until_served(&web).await < Duration::from_mins(2));
}

#[tokio::test(start_paused = true)]
async fn our_own_status_write_causes_no_aws_call() {
    for kind in KINDS {
        let world = World::running();
        world.aws.lift_limits();
        world.aws.configure(|it| it.timings.nlb_provisioning = Duration::ZERO);
        let web = world.apply(kind.web());
        world.until_served(&web).await;
        let mark = world.mark();
        world.edit(&web, |it| it.with("example.com/owner", "shop"));
        sleep(Duration::from_mins(2)).await;
        assert_eq!(world.calls_since(mark), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_life_without_trouble_gives_the_go_controllers_events_once_each() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web()).await;
        world.add_node();
        world.settle().await;
        world.remove(&web).await;
        world.settle().await;

        let events = world.events(&web);
        let reasons: Vec<_> =
            events.iter().map(|it| it.split_once("LoadBalancer:").unwrap().0).collect();
        assert_eq!(reasons, ["Ensuring", "Ensured", "Updated", "Deleting", "Deleted"]);
    }
}

#[tokio::test(start_paused = true)]
async fn everything_converges_through_random_throttling_errors_and_lost_replies() {
    let world = World::configured(MANAGED);
    world.aws.set_random_faults(evenkeel_sim::RandomFaults::each(0.07));
    let services: Vec<_> =
        (0..6).map(|n| world.apply(KINDS[usize::from(n % 2)].numbered(n))).collect();
    for (n, service) in (0..).zip(&services) {
        sleep(Duration::from_secs(4)).await;
        let node = world.add_node();
        world.edit(service, |it| it.ports(&[(80, 32000 + n)]).ranges(&[OFFICE]));
        if n % 2 == 0 {
            sleep(Duration::from_secs(1)).await;
            world.delete_node(&node);
        }
    }
    world.settle().await;
    world.aws.clear_faults();
    world.await_check().await;
    world.assert_all_healthy(&services);

    world.aws.set_random_faults(evenkeel_sim::RandomFaults::each(0.07));
    world.remove_all(&services).await;
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn creating_editing_and_deleting_all_work_while_reads_lag_by_a_minute() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        world.aws.configure(|it| it.lag = Lag::fixed_for_reads(Duration::from_mins(1)));
        let web = world.apply(kind.web().ranges(&[OFFICE]));
        world.until_served(&web).await;
        world.update(&web, |it| it.ports(&[(80, 30081), (443, 30443)])).await;
        assert_eq!(world.balancer(&web).routes(), "TCP:80>TCP:30081 TCP:443>TCP:30443");
        world.assert_healthy(&web);

        world.edit(&web, |it| it.ports(&[(80, 30082)]));
        sleep(Duration::from_secs(5)).await;
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_undone_halfway_leaves_things_as_they_were() {
    for (kind, config) in VARIANTS {
        for nth in 1.. {
            let world = World::configured(config);
            let web = world.create(kind.web().ranges(&[OFFICE])).await;
            let before = world.leftovers();
            let hold = world.aws.hold_reply(Match::writes().nth(nth));
            world.edit(&web, |it| it.ports(&[(80, 30081)]).ranges(&[PARTNER]).local(32000));
            sleep(2 * PROMPTLY).await;
            if !hold.is_reached() {
                assert!(nth > 3);
                break;
            }
            world.edit(&web, |it| it.ports(&[(80, 30080)]).ranges(&[OFFICE]).cluster());
            hold.release();
            world.settle().await;
            world.assert_healthy(&web);
            assert_eq!(world.leftovers(), before, "undone at write {nth}");
        }
    }
}
