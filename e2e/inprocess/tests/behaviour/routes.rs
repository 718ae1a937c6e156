//! The route controller.

use std::collections::BTreeMap;

use evenkeel_sim::snapshot::{Instance, RouteTarget};

use crate::prelude::*;

const RANGE: &str = "100.96.1.0/24";
const ROUTED: &str = "False RouteCreated";
const UNROUTED: &str = "True NoRouteCreated";
/// Two passes and their calls.
const SOON: Duration = Duration::from_secs(25);
/// Longer than the controller trusts its own writes over a reading.
const SETTLED: Duration = Duration::from_mins(3);

fn stopped() -> World {
    let world = World::for_nodes();
    world.set_flags(|controllers, options| {
        (controllers.routes, controllers.node_lifecycle) = (true, false);
        options.cluster_cidrs = vec!["100.96.0.0/11".parse().unwrap()];
    });
    world
}

fn started() -> World {
    let world = stopped();
    world.start();
    world
}

fn add_node(world: &World, range: &str) -> (Instance, Node) {
    let instance = world.launch();
    let node = world.register(Registration::of(&instance).pod_ranges(&[range]));
    (instance, node)
}

/// The routes to instances in one table.
fn routes_in(world: &World, table: &str) -> BTreeMap<String, String> {
    let routes = world.aws.snapshot().route_tables.remove(table).unwrap().routes;
    let to_instance = |(range, target)| match target {
        RouteTarget::Instance(id) => Some((format!("{range}"), id)),
        _ => None,
    };
    routes.into_iter().filter_map(to_instance).collect()
}

#[track_caller]
fn assert_routes(world: &World, expected: &[(&str, &Instance)]) {
    let expected = expected.iter().map(|(range, to)| ((*range).to_owned(), to.id.clone()));
    assert_eq!(routes_in(world, &world.account.private_route_table), expected.collect());
}

fn add_route(world: &World, range: &str, target: (&str, &str)) {
    let table = ("RouteTableId", &*world.account.private_route_table);
    world
        .aws
        .act(Api::Ec2, "CreateRoute", &[table, ("DestinationCidrBlock", range), target])
        .unwrap();
}

fn network(node: &Node) -> String {
    node.condition("NetworkUnavailable").unwrap_or_default()
}

fn failures(node: &Node) -> Vec<String> {
    node.events().into_iter().filter(|event| event.starts_with("FailedToCreateRoute")).collect()
}

#[tokio::test(start_paused = true)]
async fn a_node_gets_a_route_as_soon_as_it_has_an_ipv4_range() {
    let world = started();
    let instance = world.launch();
    let node = world.join(Registration::named(&instance.private_dns_name)).await;
    sleep(SOON).await;
    assert_eq!(network(&node), "");

    node.patch(&json!({"spec": {"podCIDRs": ["2001:db8::/64", RANGE]}}));
    assert!(world.until("it is routed", || network(&node) == ROUTED).await < PROMPTLY / 2);
    assert_routes(&world, &[(RANGE, &instance)]);
    assert!(!world.aws.snapshot().instances[&instance.id].source_dest_check);
    assert_eq!(node.condition("Ready").unwrap(), "True");
    world.settle().await;
    world.assert_quiet_restart().await;
}

#[tokio::test(start_paused = true)]
async fn only_blackholes_and_nodes_wrong_routes_within_the_cluster_range_are_removed() {
    let world = stopped();
    let (instance, _node) = add_node(&world, RANGE);
    let [nat, dead] = [world.launch(), world.launch()];
    let kept = [("100.96.2.0/24", &nat), ("172.16.0.0/24", &dead), ("172.16.1.0/24", &instance)];
    let removed = [(RANGE, &dead), ("100.96.3.0/24", &dead), ("100.96.4.0/24", &instance)];
    for (range, target) in kept.iter().chain(&removed) {
        add_route(&world, range, ("InstanceId", &target.id));
    }
    world.aws.set_instance_state(&dead.id, InstanceState::Terminated).unwrap();
    world.start();
    sleep(SOON).await;
    assert_routes(&world, &[&kept[..], &[(RANGE, &instance)]].concat());
    assert_eq!(world.logged_warnings(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_range_moves_to_its_new_node_only_once_the_old_one_has_gone() {
    let world = started();
    let (first, old) = add_node(&world, RANGE);
    sleep(SOON).await;
    let ((second, new), mark) = (add_node(&world, RANGE), world.mark());
    sleep(SETTLED).await;
    world.assert_no_aws_writes(mark);
    assert_routes(&world, &[(RANGE, &first)]);
    assert_eq!([network(&old), network(&new)], [ROUTED, UNROUTED]);

    old.delete();
    sleep(SOON).await;
    assert_routes(&world, &[(RANGE, &second)]);
    assert_eq!(network(&new), ROUTED);
}

#[tokio::test(start_paused = true)]
async fn a_range_that_leads_to_a_gateway_is_reported_once_and_not_taken() {
    let world = started();
    add_route(&world, RANGE, ("GatewayId", "vgw-1"));
    let unavailable =
        json!([{"type": "NetworkUnavailable", "status": "True", "reason": "NoRouteCreated"}]);
    let node = Registration::of(&world.launch()).pod_ranges(&[RANGE]);
    let node = world.register(node.patch(&json!({"status": {"conditions": unavailable}})));
    let mark = world.mark();
    sleep(SETTLED).await;
    world.assert_no_aws_writes(mark);
    assert_eq!((network(&node), failures(&node).len()), (UNROUTED.to_owned(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_stopped_machine_keeps_its_route_and_costs_no_writes() {
    let world = started();
    let (instance, node) = add_node(&world, RANGE);
    sleep(SETTLED).await;
    let mark = world.mark();
    world.aws.set_instance_state(&instance.id, InstanceState::Stopped).unwrap();
    sleep(SETTLED).await;
    assert_eq!(network(&node), UNROUTED);
    world.aws.set_instance_state(&instance.id, InstanceState::Running).unwrap();
    sleep(SOON).await;
    assert_eq!(network(&node), ROUTED);
    world.assert_no_aws_writes(mark);
}

#[tokio::test(start_paused = true)]
async fn a_route_that_someone_deleted_comes_back() {
    let world = started();
    let (instance, _node) = add_node(&world, RANGE);
    sleep(SETTLED).await;
    let route =
        [("RouteTableId", &*world.account.private_route_table), ("DestinationCidrBlock", RANGE)];
    world.aws.act(Api::Ec2, "DeleteRoute", &route).unwrap();
    sleep(SOON).await;
    assert_routes(&world, &[(RANGE, &instance)]);
}

#[tokio::test(start_paused = true)]
async fn two_tagged_tables_are_named_once_and_the_cloud_config_chooses() {
    let world = stopped();
    let public = &world.account.public_route_table;
    world.tag(public, &world.account.cluster_tag(), "shared");
    let ((instance, _node), mark) = (add_node(&world, RANGE), world.mark());
    world.start();
    sleep(SETTLED).await;
    world.assert_no_aws_writes(mark);
    let [warning] = &world.logged_warnings()[..] else { panic!("not warned once") };
    assert!(warning.contains(public) && warning.contains("RouteTableID"), "{warning}");

    world.set_config(&format!("RouteTableID = {public}"));
    world.restart().await;
    assert_eq!(routes_in(&world, public)[RANGE], instance.id);
    assert_routes(&world, &[]);
}

#[tokio::test(start_paused = true)]
async fn a_full_table_is_reported_once_tried_rarely_and_used_as_soon_as_it_has_room() {
    let world = started();
    // The default route takes one place.
    world.aws.configure(|settings| settings.quotas.routes_per_table = 2);
    let (first, old) = add_node(&world, RANGE);
    sleep(SOON).await;
    let ((second, new), mark) = (add_node(&world, "100.96.2.0/24"), world.mark());
    sleep(Duration::from_mins(10)).await;
    assert_eq!([network(&old), network(&new)], [ROUTED, UNROUTED]);
    let [failure] = &failures(&new)[..] else { panic!("not reported once") };
    assert!(failure.contains("RouteLimitExceeded"), "{failure}");
    assert!(world.writes_since(mark).len() <= 24, "{}", world.writes_since(mark).len());

    world.aws.set_instance_state(&first.id, InstanceState::Terminated).unwrap();
    old.delete();
    sleep(SOON).await;
    assert_routes(&world, &[("100.96.2.0/24", &second)]);
    assert_eq!(network(&new), ROUTED);
}

#[tokio::test(start_paused = true)]
async fn a_route_that_may_not_be_deleted_is_named_once() {
    let world = started();
    world.change_policy(|policy| policy.deny("ec2:DeleteRoute"));
    let dead = world.launch();
    add_route(&world, "100.96.2.0/24", ("InstanceId", &dead.id));
    world.aws.remove_instance(&dead.id).unwrap();
    let (_, node) = add_node(&world, RANGE);
    sleep(SETTLED).await;
    assert_eq!(network(&node), ROUTED);
    assert_eq!(world.logged_warnings().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn lagging_reads_cause_no_second_write_and_no_false_alarm_after_a_restart() {
    let world = started();
    world.aws.configure(|settings| settings.lag = Lag::fixed_for_reads(Duration::from_mins(1)));
    let ((_, node), mark) = (add_node(&world, RANGE), world.mark());
    sleep(SOON).await;
    assert_eq!(world.writes_since(mark), ["ModifyInstanceAttribute", "CreateRoute"]);
    let mark = world.mark();
    world.restart().await;
    assert_eq!((network(&node), world.node_writes_since(mark)), (ROUTED.to_owned(), 0));
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_not_reported_as_a_failure() {
    let world = started();
    world.aws.lose_reply(Match::action("CreateRoute"));
    let (_, node) = add_node(&world, RANGE);
    sleep(SETTLED).await;
    assert_eq!((network(&node), failures(&node)), (ROUTED.to_owned(), vec![]));
}

#[tokio::test(start_paused = true)]
async fn in_a_burst_the_first_nodes_do_not_wait_for_the_last() {
    let world = stopped();
    world.aws.configure(|settings| settings.quotas = Quotas::RAISED);
    let nodes: Vec<_> = (0..150).map(|n| add_node(&world, &format!("100.96.{n}.0/24")).1).collect();
    world.start();
    let routed = || nodes.iter().filter(|node| network(node) == ROUTED).count();
    sleep(PROMPTLY).await;
    assert!(routed() >= 40, "{}", routed());
    sleep(6 * PROMPTLY).await;
    assert_eq!(routed(), nodes.len());
}
