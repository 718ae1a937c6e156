//! Buckets, latency, lag, IAM and repeatability.

use std::time::Duration;

use evenkeel_sim::{Api, Buckets, IamPolicy, Lag, Latency, Outcome, RandomFaults, Settings};
use tokio::time::advance;

use crate::world::World;

fn throttled(buckets: Buckets) -> World {
    World::with("eu-west-1", 1, Settings { buckets: Some(buckets), ..Settings::instant() })
}

async fn served(world: &World, api: Api, action: &str, params: &str) -> usize {
    let mut count = 0;
    for _ in 0..300 {
        let code = world.send(api, action, params).await.unwrap().code();
        count += usize::from(code != "Throttling" && code != "RequestLimitExceeded");
    }
    count
}

#[tokio::test(start_paused = true)]
async fn after_ten_creations_each_waits_five_seconds() {
    let world = throttled(Buckets::CURRENT);
    for index in 0..10 {
        world.create_nlb(&format!("lb{index}"), "").await.ok();
    }
    advance(Duration::from_millis(4999)).await;
    let refused = world.create_nlb("late", "").await;
    assert_eq!((refused.status, refused.code().as_str()), (400, "Throttling"));
    assert_eq!(world.sim.calls()[10].outcome, Outcome::Throttled);
    assert_eq!(world.sim.snapshot().network_load_balancers.len(), 10);
    world.create_classic("own-buckets", "").await.ok();
    advance(Duration::from_millis(1)).await;
    world.create_nlb("late", "").await.ok();
}

#[tokio::test(start_paused = true)]
async fn buckets_have_their_sizes_and_failed_calls_cost_a_token() {
    let world = throttled(Buckets::CURRENT);
    assert_eq!(served(&world, Api::ElbV2, "DescribeLoadBalancers", "").await, 200);
    assert_eq!(served(&world, Api::ElbV2, "DescribeTargetGroups", "").await, 0);
    assert_eq!(served(&world, Api::ElbV2, "RegisterTargets", "").await, 20);
    assert_eq!(served(&world, Api::Ec2, "DescribeInstances", "").await, 50);
    assert_eq!(served(&world, Api::Ec2, "DescribeInstances", "MaxResults=5").await, 100);
    assert_eq!(served(&world, Api::Ec2, "DescribeSubnets", "").await, 100);
    assert_eq!(world.ec2("DescribeSubnets", "").await.status, 503);
}

#[tokio::test(start_paused = true)]
async fn strict_reads_use_up_the_account_bucket() {
    let world = throttled(Buckets::STRICT);
    assert_eq!(served(&world, Api::ElbV2, "DescribeLoadBalancers", "").await, 40);
    assert_eq!(world.create_nlb("web", "").await.code(), "Throttling");
}

#[tokio::test(start_paused = true)]
async fn lifted_limits_cost_no_time_and_come_back_full() {
    let world = World::with("eu-west-1", 1, Settings::default());
    world.sim.lift_limits();
    assert_eq!(served(&world, Api::ElbV2, "RegisterTargets", "").await, 300);
    assert_eq!(world.sim.elapsed(), Duration::ZERO);
    world.sim.restore_limits();
    world.sim.configure(|settings| settings.latency = Latency::NONE);
    assert_eq!(served(&world, Api::ElbV2, "RegisterTargets", "").await, 20);
}

#[tokio::test(start_paused = true)]
async fn latency_has_its_median_and_a_long_tail() {
    let world = World::with(
        "eu-west-1",
        1,
        Settings { latency: Latency::REALISTIC, ..Settings::instant() },
    );
    let mut times = Vec::new();
    for _ in 0..2000 {
        let before = world.sim.elapsed();
        world.ec2("DeleteRoute", "").await;
        times.push(world.sim.elapsed().saturating_sub(before).as_millis());
    }
    times.sort_unstable();
    assert!((270..330).contains(&times[1000]), "median {}", times[1000]);
    assert!((1200..1900).contains(&times[1980]), "p99 {}", times[1980]);
}

#[tokio::test(start_paused = true)]
async fn creates_and_deletes_show_only_after_the_lag() {
    let lag = Duration::from_secs(10);
    let world =
        World::with("eu-west-1", 1, Settings { lag: Lag::fixed(lag), ..Settings::instant() });
    let id = format!("GroupId={0}&GroupId.1={0}", world.create_group("web").await.get("groupId"));
    assert_eq!(world.ec2("DescribeSecurityGroups", &id).await.code(), "InvalidGroup.NotFound");
    assert_eq!(world.ec2("DeleteSecurityGroup", &id).await.code(), "InvalidGroup.NotFound");
    assert_eq!(world.create_group("WEB").await.code(), "InvalidGroup.Duplicate");
    assert!(world.sim.snapshot().security_group_by_name("web").is_some());

    advance(lag).await;
    world.ec2("DeleteSecurityGroup", &id).await.ok();
    assert_eq!(world.ec2("DescribeSecurityGroups", &id).await.get("groupName"), "web");
    assert!(world.sim.snapshot().security_group_by_name("web").is_none());
    advance(lag).await;
    assert_eq!(world.ec2("DescribeSecurityGroups", &id).await.code(), "InvalidGroup.NotFound");
}

#[tokio::test(start_paused = true)]
async fn one_good_read_does_not_settle_the_next() {
    let lag = Lag { stale_reads: 0.5, ..Lag::fixed(Duration::from_secs(10)) };
    let world = World::with("eu-west-1", 1, Settings { lag, ..Settings::instant() });
    world.create_nlb("web", "").await.ok();
    let mut codes = Vec::new();
    for _ in 0..30 {
        codes.push(world.v2("DescribeLoadBalancers", "Names.member.1=web").await.code());
    }
    assert!(codes.windows(2).any(|pair| pair == ["ok", "LoadBalancerNotFound"]), "{codes:?}");
}

#[tokio::test(start_paused = true)]
async fn only_an_instance_launched_with_lag_is_missed() {
    let world = World::with(
        "eu-west-1",
        1,
        Settings { lag: Lag::fixed(Duration::from_secs(10)), ..Settings::instant() },
    );
    let prompt = world.nodes(1);
    world.sim.add_instance(world.account.node(1).lagged()).unwrap();
    assert_eq!(world.ec2("DescribeInstances", "").await.get("instanceId"), prompt[0]);
    assert_eq!(world.ec2("DescribeInstances", "").await.all("reservationId").len(), 1);
    advance(Duration::from_secs(10)).await;
    assert_eq!(world.ec2("DescribeInstances", "").await.all("reservationId").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_go_policy_denies_what_it_does_not_list() {
    let world = World::new();
    world.sim.configure(|settings| settings.iam = Some(IamPolicy::go_controller()));
    world.create_nlb("web", "").await.ok();
    let denied = world.v2("DescribeTags", "").await;
    assert_eq!((denied.status, denied.code().as_str()), (403, "AccessDenied"));
    assert_eq!(world.ec2("DescribeNetworkInterfaces", "").await.code(), "UnauthorizedOperation");
    world.sim.act(Api::Ec2, "DescribeNetworkInterfaces", &[]).unwrap();
    assert_eq!(world.sim.call_count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_seed_decides_the_whole_run_however_often_a_test_looks() {
    async fn run(seed: u64, look: bool) -> impl PartialEq + std::fmt::Debug {
        let world = World::with("eu-west-1", seed, Settings::default());
        world.sim.set_random_faults(RandomFaults::each(0.1));
        let mut replies = Vec::new();
        for index in 0..40 {
            let params = world.group_params(&format!("group{index}"));
            replies.push(world.send(Api::Ec2, "CreateSecurityGroup", &params).await);
            replies.push(world.send(Api::Ec2, "DescribeSecurityGroups", "").await);
            look.then(|| world.sim.snapshot());
        }
        (replies, world.sim.calls(), world.sim.snapshot())
    }
    assert_eq!(run(1, false).await, run(1, true).await);
    assert_ne!(run(1, false).await, run(2, false).await);
}
