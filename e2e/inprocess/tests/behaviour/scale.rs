//! What changes cost in calls and in simulated time, where the budget is the feature.

use crate::prelude::*;

/// Serves this many Services, of both kinds in turn.
async fn fleet(count: u16) -> (World, Vec<Service>) {
    let world = World::running();
    world.aws.configure(|it| it.quotas = Quotas::RAISED);
    let services: Vec<_> =
        (0..count).map(|n| world.apply(KINDS[usize::from(n % 2)].numbered(n))).collect();
    world.settle().await;
    (world, services)
}

fn count(world: &World, calls: Match, since: Mark) -> usize {
    world.aws.calls_matching(&calls.since(since.call)).len()
}

#[tokio::test(start_paused = true)]
async fn a_joining_node_costs_one_write_for_each_target_group_and_no_load_balancer_read() {
    let world = World::running();
    world.apply(Classic.numbered(1));
    world.apply(Network.numbered(2).local(32000));
    world.create(Network.web().ports(TWO_PORTS)).await;
    let mark = world.mark();
    let node = world.add_node();
    sleep(PROMPTLY).await;
    let mut actions: Vec<_> = world.calls_since(mark).into_iter().map(|call| call.action).collect();
    actions.sort();
    let (classic, network) = (register(Classic), register(Network));
    assert_eq!(actions, ["DescribeInstances", classic, network, network, network]);

    let mark = world.mark();
    world.delete_node(&node);
    sleep(PROMPTLY).await;
    assert_eq!((world.calls_since(mark).len(), world.writes_since(mark).len()), (4, 4));
    assert_eq!(world.service_writes_since(mark), 0);
}

#[tokio::test(start_paused = true)]
async fn heartbeats_readiness_and_cordons_cost_no_call() {
    let (world, _) = fleet(2).await;
    let mark = world.mark();
    for status in ["False", "True"].repeat(10) {
        let conditions = json!([{"type": "Ready", "status": status}]);
        let spec = json!({"unschedulable": status == "False"});
        world.patch_node(
            &world.nodes[0],
            &json!({"spec": spec, "status": {"conditions": conditions}}),
        );
        world.label_node(&world.nodes[0], "healthy", Some(status));
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(world.calls_since(mark), []);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_nodes_merges_into_a_few_writes() {
    let (world, services) = fleet(2).await;
    let mark = world.mark();
    for _ in 0..50 {
        world.add_node();
        sleep(Duration::from_millis(20)).await;
    }
    sleep(PROMPTLY).await;
    world.assert_all_healthy(&services);
    assert!(world.writes_since(mark).len() <= 12, "{:?}", world.writes_since(mark));
}

#[tokio::test(start_paused = true)]
async fn more_nodes_than_a_filter_or_a_page_holds_are_all_registered() {
    let world = World::running();
    world.aws.configure(|it| it.short_pages = Some(70));
    while world.kube.list(Resource::Nodes).len() < 201 {
        world.add_node();
    }
    let services = [world.apply(Classic.numbered(1)), world.apply(Network.web())];
    world.settle().await;
    world.assert_all_healthy(&services);
}

#[tokio::test(start_paused = true)]
async fn every_page_of_every_listing_is_followed() {
    let world = World::configured(MANAGED);
    world.aws.configure(|it| it.short_pages = Some(1));
    let mut services = Vec::from([1, 2].map(|n| world.apply(Classic.numbered(n))));
    services
        .extend([world.apply(Network.numbered(3)), world.apply(Network.web().ports(TWO_PORTS))]);
    world.settle().await;
    world.assert_quiet_restart().await;
    for service in &services {
        world.assert_healthy(service);
        assert_eq!(world.balancer(service).subnets.len(), 3);
        world.remove(service).await;
    }
    world.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn a_restart_shares_its_reads_and_a_departing_node_goes_first() {
    const SERVICES: u16 = 100;
    let (world, services) = fleet(SERVICES).await;
    world.stop().await;
    sleep(Duration::from_mins(1)).await;
    let mark = world.mark();
    world.start();
    sleep(Duration::from_millis(500)).await;
    world.delete_node(&world.nodes[0]);
    sleep(Duration::from_secs(15)).await;

    // Each API grants 20 deregistrations at once and 4 a second, so 50 need 7.5 s.
    world.assert_all_healthy(&services);
    assert_eq!(world.writes_since(mark).len(), usize::from(SERVICES));
    for listing in [
        "DescribeLoadBalancers",
        "DescribeTargetGroups",
        "DescribeSecurityGroups",
        "DescribeInstances",
    ] {
        let calls = count(&world, Match::action(listing), mark);
        // The periodic check is under way too, and rereads one Service every three seconds.
        assert!(calls <= 16, "{calls} calls of {listing}");
    }
    assert!(world.calls_since(mark).iter().all(|call| call.outcome != Outcome::Throttled));
}

#[tokio::test(start_paused = true)]
async fn pending_creations_do_not_delay_a_departing_node_or_a_deletion() {
    let world = World::running();
    let (web, doomed) = (world.apply(Network.web()), world.apply(Network.numbered(99)));
    world.settle().await;
    let pending: Vec<_> = (0..30).map(|n| world.apply(Network.numbered(n))).collect();
    sleep(Duration::from_secs(5)).await;

    world.delete_node(&world.nodes[0]);
    world.delete(&doomed);
    sleep(PROMPTLY).await;
    world.assert_healthy(&web);
    assert!(world.find_balancer(&doomed).is_none());
    assert!(pending.iter().any(|service| world.find_balancer(service).is_none()));
}
