//! The tagging controller.

use evenkeel_sim::snapshot::Instance;

use crate::prelude::*;

const MARK: &str = "k8s.io/cloud-provider-aws";
/// The Go controller's digest of `a=1,b=2`.
const DIGEST: &str = "9dc867b7f2bf1e40160f90e46628512e";

fn started() -> World {
    let world = World::for_nodes();
    world.change_policy(|policy| policy.allow("ec2:DeleteTags"));
    world.set_flags(|controllers, options| {
        controllers.tagging = true;
        options.instance_tags = [("a".into(), "1".into()), ("b".into(), "2".into())].into();
    });
    world.start();
    world
}

async fn tagged_node() -> (World, Instance, Node) {
    let world = started();
    let instance = world.launch();
    let node = world.register(Registration::named(&instance.private_dns_name));
    assert!(world.until("it is marked", || node.labels().contains_key(MARK)).await < PROMPTLY);
    (world, instance, node)
}

/// All but the cluster's tag.
fn tags(world: &World, instance: &Instance) -> Vec<String> {
    let mut tags = world.aws.snapshot().instances.remove(&instance.id).unwrap().tags;
    assert!(tags.remove(&world.account.cluster_tag()).is_some());
    tags.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

#[tokio::test(start_paused = true)]
async fn an_instance_is_tagged_once_and_again_when_the_tags_change() {
    let (world, instance, node) = tagged_node().await;
    assert_eq!(tags(&world, &instance), ["a=1", "b=2"]);
    assert_eq!(node.labels()[MARK], DIGEST);
    world.settle().await;
    world.assert_quiet_restart().await;

    world.set_flags(|_, options| drop(options.instance_tags.insert("b".into(), "3".into())));
    world.restart().await;
    assert_eq!(tags(&world, &instance), ["a=1", "b=3"]);
    assert_ne!(node.labels()[MARK], DIGEST);
}

#[tokio::test(start_paused = true)]
async fn deleting_the_node_removes_only_the_tags_that_are_still_ours() {
    let (world, instance, node) = tagged_node().await;
    world.tag(&instance.id, "b", "theirs");
    node.delete();
    sleep(PROMPTLY).await;
    assert_eq!(tags(&world, &instance), ["b=theirs"]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_another_node_still_names_keeps_its_tags() {
    let (world, instance, node) = tagged_node().await;
    world.register(Registration::of(&instance));
    sleep(PROMPTLY).await;
    node.delete();
    sleep(PROMPTLY).await;
    assert_eq!(tags(&world, &instance), ["a=1", "b=2"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_instance_is_waited_for_and_a_long_forgotten_one_is_not() {
    let world = started();
    world.aws.configure(|settings| settings.lag = Lag::fixed(Duration::from_secs(20)));
    let new = world.aws.add_instance(world.ordinary_instance().lagged()).unwrap();
    let forgotten = world.launch();
    world.aws.remove_instance(&forgotten.id).unwrap();
    world.register(Registration::of(&new));
    let old = json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}});
    world.register(Registration::of(&forgotten).patch(&old));
    sleep(CHECK_PERIOD).await;
    assert_eq!(tags(&world, &new), ["a=1", "b=2"]);
    assert_eq!(world.aws.calls_matching(&Match::writes().param(&forgotten.id)).len(), 1);
    assert_eq!(world.logged_warnings(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_is_named_once_and_the_node_is_not_marked() {
    let world = started();
    world.change_policy(|policy| policy.deny("ec2:CreateTags"));
    let nodes = [(); 3].map(|()| world.register(Registration::of(&world.launch())));
    sleep(4 * CHECK_PERIOD).await;
    assert!(nodes.iter().all(|node| !node.labels().contains_key(MARK)));
    let [warning] = &world.logged_warnings()[..] else { panic!("not warned once") };
    assert!(warning.contains("ec2:CreateTags"), "{warning}");

    world.change_policy(|policy| policy.allow("ec2:CreateTags"));
    world.until("all are marked", || nodes.iter().all(|it| it.labels().contains_key(MARK))).await;
}

#[tokio::test(start_paused = true)]
async fn untagging_outlasts_an_outage_and_gives_up_on_a_refusal() {
    for (status, code, left) in [
        (StatusCode::INTERNAL_SERVER_ERROR, "InternalFailure", 0),
        (StatusCode::BAD_REQUEST, "InvalidParameterValue", 2),
    ] {
        let (world, instance, node) = tagged_node().await;
        world.aws.fail(Match::action("DeleteTags").times(7), status, code);
        node.delete();
        sleep(4 * CHECK_PERIOD).await;
        assert_eq!(tags(&world, &instance).len(), left, "{code}");
    }
}
