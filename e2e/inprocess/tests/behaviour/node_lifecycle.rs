//! The lifecycle controller, which deletes a Node only on evidence.

use evenkeel_sim::snapshot::Instance;

use crate::prelude::*;

const GRACE: Duration = Duration::from_mins(5);
const UNKNOWN_ID: &str = "i-0123456789abcdef0";

/// An initialised Node.
async fn member(world: &World) -> (Instance, Node) {
    let instance = world.launch();
    let node = world.join(Registration::of(&instance)).await;
    (instance, node)
}

async fn one_node() -> (World, Instance, Node) {
    let world = World::for_nodes();
    world.start();
    let (instance, node) = member(&world).await;
    (world, instance, node)
}

/// Its Node is not Ready, and EC2 does not list it.
async fn one_missing_node() -> (World, Instance, Node) {
    let (world, instance, node) = one_node().await;
    world.aws.set_instance_listed(&instance.id, false).unwrap();
    node.set_ready(false);
    (world, instance, node)
}

#[tokio::test(start_paused = true)]
async fn a_node_is_kept_while_shutting_down_and_deleted_promptly_once_terminated() {
    let (world, instance, node) = one_node().await;
    world.aws.set_instance_state(&instance.id, InstanceState::ShuttingDown).unwrap();
    node.set_ready(false);
    sleep(2 * GRACE).await;
    assert!(!node.has_taint(SHUT_DOWN));

    world.aws.set_instance_state(&instance.id, InstanceState::Terminated).unwrap();
    assert!(world.until_deleted(&node).await < PROMPTLY);
    let mark = world.mark();
    sleep(2 * GRACE).await;
    assert_eq!(world.calls_since(mark), []);
    assert!(node.events()[1].starts_with("DeletingNode: "), "{:?}", node.events());
}

#[tokio::test(start_paused = true)]
async fn a_stopped_machines_node_is_tainted_until_it_is_ready_again() {
    let (world, instance, node) = one_node().await;
    world.aws.set_instance_state(&instance.id, InstanceState::Stopping).unwrap();
    node.set_ready(false);
    sleep(PROMPTLY).await;
    assert!(!node.has_taint(SHUT_DOWN));

    world.aws.set_instance_state(&instance.id, InstanceState::Stopped).unwrap();
    sleep(PROMPTLY).await;
    assert_eq!(
        node.object()["spec"]["taints"],
        json!([{"key": SHUT_DOWN, "effect": "NoSchedule"}])
    );
    world.assert_quiet_restart().await;
    sleep(GRACE).await;

    world.aws.set_instance_state(&instance.id, InstanceState::Running).unwrap();
    node.set_ready(true);
    assert!(world.until("the taint is off", || !node.has_taint(SHUT_DOWN)).await < PROMPTLY);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_taint_that_lands_on_a_ready_node_comes_off_promptly() {
    let (world, instance, node) = one_node().await;
    world.taint_node(&instance, SHUT_DOWN);
    assert!(world.until("the taint is off", || !node.has_taint(SHUT_DOWN)).await < PROMPTLY);
}

#[tokio::test(start_paused = true)]
async fn an_unlisted_machines_node_is_deleted_after_minutes_and_only_if_not_ready() {
    let (world, instance, node) = one_node().await;
    world.aws.remove_instance(&instance.id).unwrap();
    sleep(6 * GRACE).await;
    node.set_ready(false);
    let took = world.until_deleted(&node).await;
    assert!((GRACE..GRACE + 2 * PROMPTLY).contains(&took), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_sighting_readiness_a_restart_or_a_new_node_starts_the_grace_period_again() {
    for interruption in ["listed", "ready", "restart", "namesake"] {
        let (world, instance, node) = one_missing_node().await;
        sleep(Duration::from_mins(4)).await;
        match interruption {
            "listed" => world.aws.set_instance_listed(&instance.id, true).unwrap(),
            "ready" => node.set_ready(true),
            "restart" => world.stop().await,
            _ => node.delete(),
        }
        if interruption == "namesake" {
            world.register(Registration::of(&instance).not_ready());
        } else {
            sleep(PROMPTLY).await;
        }
        world.aws.set_instance_listed(&instance.id, false).unwrap();
        node.set_ready(false);
        if interruption == "restart" {
            world.start();
        }
        assert!(world.until_deleted(&node).await >= GRACE, "{interruption}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_api_error_is_not_absence_and_is_logged_once_for_each_outage() {
    for (status, code) in [
        (StatusCode::INTERNAL_SERVER_ERROR, "InternalFailure"),
        (StatusCode::FORBIDDEN, "UnauthorizedOperation"),
        (StatusCode::BAD_REQUEST, "InvalidInstanceID.NotFound"),
    ] {
        let (world, _, node) = one_missing_node().await;
        for outages in 1..=2 {
            sleep(3 * PROMPTLY).await;
            world.aws.fail(Match::any().always(), status, code);
            sleep(GRACE + PROMPTLY).await;
            world.aws.clear_faults();
            assert!(node.exists(), "{code}");
            assert_eq!(world.logged_warnings().len(), outages, "{code}");
        }
        assert!(world.until_deleted(&node).await >= GRACE, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_instance_in_a_batch_gets_its_own_answer() {
    let world = World::for_nodes();
    world.aws.configure(|settings| settings.short_pages = Some(1));
    world.start();
    let members = futures::future::join_all((0..4).map(|_| member(&world))).await;
    let [missing, bare, terminated, _running] = [0, 1, 2, 3].map(|index| &members[index].0.id);
    world.aws.remove_instance(missing).unwrap();
    world.aws.omit_from_instance(bare, &["instanceState", "placement", "instanceType"]).unwrap();
    world.aws.set_instance_state(terminated, InstanceState::Terminated).unwrap();
    let mark = world.mark();
    for (_, node) in &members {
        node.set_ready(false);
    }
    let existing = || members.iter().map(|(_, node)| node.exists()).collect::<Vec<_>>();

    sleep(PROMPTLY).await;
    assert!(members.iter().all(|(instance, _)| world.calls_since(mark)[0].mentions(&instance.id)));
    assert_eq!(existing(), [true, true, false, true]);
    sleep(GRACE + PROMPTLY).await;
    assert_eq!(existing(), [false, true, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_became_ready_unseen_is_not_deleted() {
    let (world, _, node) = one_missing_node().await;
    sleep(GRACE.saturating_sub(PROMPTLY)).await;
    world.kube.stall_watches();
    node.set_ready(true);
    let mark = world.mark();
    sleep(GRACE).await;
    assert!(world.node_writes_since(mark) > 0, "the deletion was never tried");
    assert!(node.exists());
}

#[tokio::test(start_paused = true)]
async fn a_namesake_does_not_inherit_the_answer_about_a_terminated_machine() {
    let (world, instance, node) = one_node().await;
    world.aws.set_instance_state(&instance.id, InstanceState::Terminated).unwrap();
    let hold = world.aws.hold_reply(Match::action("DescribeInstances"));
    node.set_ready(false);
    world.until_held(&hold).await;
    node.delete();
    let successor = Registration::named(&node.name).provider_id(&world.launch().provider_id());
    let successor = world.register(successor.not_ready());
    sleep(Duration::from_secs(1)).await;
    hold.release();
    sleep(PROMPTLY).await;
    assert!(successor.is_initialised());
}

#[tokio::test(start_paused = true)]
async fn a_refused_deletion_is_reported_and_one_held_by_a_finalizer_is_not_repeated() {
    let (world, instance, node) = one_node().await;
    node.patch(&json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    world.aws.set_instance_state(&instance.id, InstanceState::Terminated).unwrap();
    world.kube.refuse_node_writes(1);
    node.set_ready(false);
    let mark = world.mark();
    sleep(GRACE).await;
    assert_eq!(world.node_writes_since(mark), 2);
    let events = node.events();
    let reasons = set(events.iter().map(|event| event.split(':').next().unwrap()));
    assert_eq!(reasons, set(["Synced", "DeletingNodeFailed", "DeletingNode"]));
}

#[tokio::test(start_paused = true)]
async fn each_of_the_two_controllers_can_run_without_the_other() {
    for initialises in [true, false] {
        let world = World::for_nodes();
        world.set_flags(|run, _| {
            (run.node_initialisation, run.node_lifecycle) = (initialises, !initialises);
        });
        world.start();
        let [live, dead] = [world.launch(), world.launch()];
        world.aws.set_instance_state(&dead.id, InstanceState::Terminated).unwrap();
        let [live, dead] = [live, dead].map(|it| world.register(Registration::of(&it).not_ready()));
        sleep(PROMPTLY).await;
        assert_eq!((live.is_initialised(), dead.exists()), (initialises, initialises));
    }
}

/// With every controller running. Returns the world and the number of calls about instances.
async fn assert_left_alone(registrations: Vec<Registration>) -> (World, usize) {
    let world = World::for_nodes();
    world.set_flags(|controllers, options| {
        (controllers.routes, controllers.tagging) = (true, true);
        options.instance_tags.insert("a".into(), "1".into());
    });
    let old = json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}});
    for (index, registration) in registrations.into_iter().enumerate() {
        world.register(
            registration.not_ready().patch(&old).pod_ranges(&[&format!("100.96.{index}.0/24")]),
        );
    }
    world.start();
    sleep(4 * GRACE).await;
    assert_eq!(world.kube.writes(Resource::Nodes) + world.kube.writes(Resource::Events), 0);
    let calls =
        world.aws.calls().iter().filter(|call| call.action != "DescribeRouteTables").count();
    (world, calls)
}

#[tokio::test(start_paused = true)]
async fn a_node_in_another_region_or_cloud_costs_no_call_no_write_and_no_warning() {
    let (world, calls) = assert_left_alone(vec![
        Registration::named("a").provider_id(&format!("aws:///us-east-2a/{UNKNOWN_ID}")),
        Registration::named("b").provider_id("aws:///us-east-2a/1abc/fargate-10.0.0.1"),
        Registration::named("c").provider_id("openstack:///0b6e4a4c"),
        Registration::named("d").provider_id(&format!("gce://project/eu-west-1a/{UNKNOWN_ID}")),
        Registration::named("e").label("topology.kubernetes.io/region", "us-east-2"),
        Registration::named("ip-10-0-48-4.us-east-2.compute.internal"),
    ])
    .await;
    assert_eq!(calls, 0);
    assert_eq!(world.logged_warnings(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_may_be_anyones_is_left_alone_with_one_warning() {
    let (world, _) = assert_left_alone(vec![
        Registration::named("rack-7"),
        Registration::named(UNKNOWN_ID),
        Registration::named("ip-10-0-48-9.eu-west-1.compute.internal"),
        Registration::named("no-zone").provider_id(&format!("aws:///{UNKNOWN_ID}")),
    ])
    .await;
    assert_eq!(world.logged_warnings().len(), 4, "{:?}", world.logged_warnings());
}

#[tokio::test(start_paused = true)]
async fn two_regions_each_look_after_their_own_nodes() {
    let first = World::for_nodes();
    let second = first.second_region("us-east-1");
    let regions = [&first, &second].map(|world| {
        world.start();
        let instance = world.launch();
        let node = world.register(Registration::named(&instance.private_dns_name).not_ready());
        (world, instance, node)
    });
    sleep(2 * GRACE).await;
    for (world, instance, node) in &regions {
        assert_eq!(node.provider_id(), Some(instance.provider_id()));
        assert_eq!(node.labels()["topology.kubernetes.io/region"], world.account.region);
        assert_eq!(node.events().len(), 1);
        world.aws.set_instance_state(&instance.id, InstanceState::Terminated).unwrap();
        assert!(world.until_deleted(node).await < PROMPTLY);
    }
    assert_eq!(first.logged_warnings(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_ready_node_is_kept_even_if_the_machine_that_it_names_is_terminated() {
    let (world, instance, node) = one_node().await;
    world.aws.set_instance_state(&instance.id, InstanceState::Terminated).unwrap();
    sleep(3 * GRACE).await;
    assert!(node.exists());

    node.set_ready(false);
    assert!(world.until_deleted(&node).await < PROMPTLY);
}
