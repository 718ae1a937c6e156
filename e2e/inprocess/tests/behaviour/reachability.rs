//! Noticing that AWS cannot be reached, at which a leader steps down.

use crate::prelude::*;

/// A healthy Node, whose machine is looked up only every five minutes.
async fn quiet_cluster() -> (World, Node) {
    let world = World::for_nodes();
    world.start();
    let node = world.join(Registration::of(&world.launch())).await;
    (world, node)
}

#[tokio::test(start_paused = true)]
async fn three_minutes_without_a_usable_answer_make_aws_unreachable() {
    for failure in ["server errors", "silence", "expired credentials"] {
        let (world, _node) = quiet_cluster().await;
        sleep(2 * CHECK_PERIOD + Duration::from_mins(4)).await;
        let (mark, calls) = (world.mark(), Match::any().always());
        let _hold = (failure == "silence").then(|| world.aws.hold_before(calls.clone()));
        match failure {
            "server errors" => break_calls(&world, calls),
            "expired credentials" => {
                world.aws.fail(calls, StatusCode::BAD_REQUEST, "RequestExpired");
            }
            _ => {}
        }
        world.until("it gives up", || world.controller().finds_aws_unreachable()).await;
        let took = world.aws.elapsed().saturating_sub(world.calls_since(mark)[0].at);
        assert!((180..280).contains(&took.as_secs()), "{failure}: {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn short_outages_and_refusals_do_not() {
    let (world, node) = quiet_cluster().await;
    node.set_ready(false);
    for _ in 0..2 {
        break_calls(&world, Match::any().always());
        sleep(Duration::from_secs(150)).await;
        world.aws.clear_faults();
        sleep(2 * PROMPTLY).await;
    }
    world.change_policy(|policy| policy.deny("ec2:DescribeInstances"));
    sleep(CHECK_PERIOD).await;
    assert!(!world.controller().finds_aws_unreachable());
}

#[tokio::test(start_paused = true)]
async fn two_failures_with_a_long_silence_between_them_are_not_one_outage() {
    let (world, node) = quiet_cluster().await;
    break_calls(&world, Match::any().always());
    node.set_ready(false);
    sleep(PROMPTLY).await;
    node.delete();
    sleep(Duration::from_hours(1)).await;
    world.register(Registration::of(&world.launch()));
    sleep(PROMPTLY).await;
    assert!(!world.controller().finds_aws_unreachable());
}
