use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use tokio::time::sleep;

use super::entry::{FIRST_BACKOFF, MAX_BACKOFF};
use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// What happened, in order.
#[derive(Clone, Debug)]
enum Seen {
    Pushed(Trigger),
    Started(Turn),
    Ended(Outcome),
}

type Log = Vec<(Instant, u8, Seen)>;

/// Pushes each trigger after its delay. Turns take their length and outcome from `replies`, and
/// succeed at once when those run out.
fn play(pushes: &[(Duration, u8, Trigger)], replies: &[(Duration, Outcome)]) -> Log {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let (queue, stop) = (Queue::new("test"), CancellationToken::new());
    let log = Arc::new(Mutex::new(Log::new()));
    let replies = Mutex::new(replies.iter().copied().collect::<VecDeque<_>>());
    let reconcile = |key, turn| {
        log.lock().push((Instant::now(), key, Seen::Started(turn)));
        let (length, outcome) =
            replies.lock().pop_front().unwrap_or((Duration::ZERO, Outcome::Done));
        let log = log.clone();
        async move {
            sleep(length).await;
            log.lock().push((Instant::now(), key, Seen::Ended(outcome)));
            outcome
        }
    };
    let script = async {
        for &(delay, key, trigger) in pushes {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            log.lock().push((Instant::now(), key, Seen::Pushed(trigger)));
            queue.push(&key, trigger);
        }
        sleep(Duration::from_hours(24)).await;
        stop.cancel();
    };
    runtime.unwrap().block_on(futures::future::join(script, queue.run(&stop, reconcile)));
    assert!(queue.state.lock().entries.is_empty(), "settled keys take no memory");
    log.lock().clone()
}

/// Each turn's start, in whole seconds from the first push.
fn starts(log: &Log) -> Vec<(u64, u8, Turn)> {
    let started = log.iter().filter_map(|(at, key, seen)| match seen {
        Seen::Started(turn) => Some(((*at - log[0].0).as_secs(), *key, turn.clone())),
        _ => None,
    });
    started.collect()
}

fn now(key: u8, trigger: Trigger) -> (Duration, u8, Trigger) {
    (Duration::ZERO, key, trigger)
}

const FAILURE: (Duration, Outcome) = (Duration::ZERO, Outcome::Failed);

#[test]
fn changes_go_before_joins_and_joins_before_checks() {
    let log = play(
        &[now(0, Trigger::Check), now(1, Trigger::NodeJoined), now(2, Trigger::NodeLeft)],
        &[],
    );
    assert_eq!(starts(&log).iter().map(|start| start.1).collect::<Vec<_>>(), [2, 1, 0]);
}

#[test]
fn a_check_that_has_waited_long_outranks_a_new_edit() {
    let log = play(&[now(0, Trigger::Check), (Duration::from_mins(11), 1, Trigger::Edit)], &[]);
    let starts = starts(&log);
    assert!(starts[0].2.rank < starts[1].2.rank);
}

#[test]
fn triggers_during_a_turn_merge_into_one_more() {
    let pushes =
        [now(0, Trigger::Edit), (SECOND, 0, Trigger::Check), (SECOND, 0, Trigger::NodeLeft)];
    let starts = starts(&play(&pushes, &[(10 * SECOND, Outcome::Done)]));
    let [_, (10, _, merged)] = &starts[..] else { panic!("{starts:?}") };
    assert_eq!((merged.priority, merged.refresh), (Priority::Change, true));
}

#[test]
fn a_failure_is_forgotten_only_if_an_edit_arrived_meanwhile() {
    for (trigger, forgotten) in [(Trigger::Edit, true), (Trigger::NodeLeft, false)] {
        let log =
            play(&[now(0, Trigger::Edit), (SECOND, 0, trigger)], &[(5 * SECOND, Outcome::Failed)]);
        assert_eq!(starts(&log)[1].2.scope == Scope::Everything, forgotten);
    }
}

#[test]
fn an_interrupted_turn_keeps_its_place_in_line() {
    let pushes = [now(0, Trigger::NodeJoined), (SECOND, 0, Trigger::NodeJoined)];
    let starts = starts(&play(&pushes, &[(2 * SECOND, Outcome::Interrupted)]));
    assert_eq!(starts[0].2.rank, starts[1].2.rank);
}

#[test]
fn back_off_doubles_up_to_five_minutes() {
    let starts = starts(&play(&[now(0, Trigger::Edit)], &[FAILURE; 10]));
    let gaps: Vec<_> = starts.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    assert_eq!(gaps, [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
}

#[test]
fn a_node_event_is_served_during_back_off_without_resetting_it() {
    let pushes = [now(0, Trigger::Edit), (3 * SECOND, 0, Trigger::NodeLeft)];
    let log = play(&pushes, &[FAILURE, FAILURE, (Duration::ZERO, Outcome::Done), FAILURE]);
    let seen: Vec<_> = starts(&log).iter().map(|start| (start.0, start.2.scope)).collect();
    let (all, nodes) = (Scope::Everything, Scope::NodesOnly);
    assert_eq!(seen, [(0, all), (2, all), (3, nodes), (6, all), (14, all)]);
}

#[test]
fn an_edit_resets_back_off() {
    let log = play(&[now(0, Trigger::Edit), (3 * SECOND, 0, Trigger::Edit)], &[FAILURE; 3]);
    assert_eq!(starts(&log).iter().map(|start| start.0).collect::<Vec<_>>(), [0, 2, 3, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_retried_like_any_failure() {
    let (queue, stop) = (Queue::new("test"), CancellationToken::new());
    let began = Instant::now();
    queue.push(&0, Trigger::Edit);
    let reconcile = |_, _| {
        let stop = stop.clone();
        async move {
            assert!(began.elapsed() >= FIRST_BACKOFF, "deliberate");
            stop.cancel();
            Outcome::Done
        }
    };
    queue.run(&stop, reconcile).await;
    assert_eq!(began.elapsed(), FIRST_BACKOFF);
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_never_ends_makes_the_queue_stuck() {
    let (queue, stop) = (Queue::new("test"), CancellationToken::new());
    queue.push(&0, Trigger::Edit);
    let mut run = std::pin::pin!(queue.run(&stop, |_, _| std::future::pending()));
    for stuck in [false, true] {
        tokio::time::timeout(Duration::from_mins(40), &mut run).await.unwrap_err();
        assert_eq!(queue.is_stuck(), stuck);
    }
}

fn any_run() -> impl Strategy<Value = Log> {
    use Trigger::{Check, Edit, NodeJoined, NodeLeft, Tampered};
    let time = || (0..6000u64).prop_map(Duration::from_millis);
    let trigger = prop::sample::select(vec![Edit, NodeLeft, NodeJoined, Tampered, Check]);
    let outcome = prop_oneof![
        Just(Outcome::Done),
        Just(Outcome::Failed),
        Just(Outcome::Interrupted),
        time().prop_map(Outcome::RetryAfter)
    ];
    let pushes = prop::collection::vec((time(), 0..3u8, trigger), 1..40);
    let replies = prop::collection::vec((time(), outcome), 0..60);
    (pushes, replies).prop_map(|(pushes, replies)| play(&pushes, &replies))
}

/// What happens to the same key after position `index`.
fn later(log: &Log, index: usize) -> impl Iterator<Item = (Instant, &Seen)> {
    let same_key = log[index + 1..].iter().filter(move |event| event.1 == log[index].1);
    same_key.map(|(at, _, seen)| (*at, seen))
}

fn next_start(log: &Log, index: usize) -> Option<(Instant, &Turn)> {
    later(log, index).find_map(|(at, seen)| match seen {
        Seen::Started(turn) => Some((at, turn)),
        _ => None,
    })
}

proptest! {
    #[test]
    fn a_key_never_runs_twice_at_once(log in any_run()) {
        let mut running = BTreeSet::new();
        for (_, key, seen) in &log {
            match seen {
                Seen::Started(_) => prop_assert!(running.insert(key)),
                Seen::Ended(_) => prop_assert!(running.remove(key)),
                Seen::Pushed(_) => {}
            }
        }
    }

    #[test]
    fn every_trigger_runs_as_soon_as_its_own_key_is_free(log in any_run()) {
        for (index, (pushed_at, _, seen)) in log.iter().enumerate() {
            let Seen::Pushed(trigger) = seen else { continue };
            let (started_at, turn) = next_start(&log, index).expect("a trigger was lost");
            let free_at = later(&log, index)
                .take_while(|(_, seen)| !matches!(seen, Seen::Started(_)))
                .find_map(|(at, seen)| matches!(seen, Seen::Ended(_)).then_some(at));
            prop_assert_eq!(started_at, free_at.unwrap_or(*pushed_at));
            prop_assert!(turn.priority <= trigger.priority());
            prop_assert!(turn.refresh || *trigger != Trigger::Check);
            prop_assert!(turn.scope == Scope::Everything || *trigger != Trigger::Edit);
        }
    }

    #[test]
    fn unfinished_work_always_runs_again(log in any_run()) {
        for (index, (ended_at, _, seen)) in log.iter().enumerate() {
            let limit = match seen {
                Seen::Ended(Outcome::Failed) => MAX_BACKOFF,
                Seen::Ended(Outcome::RetryAfter(delay)) => *delay,
                Seen::Ended(Outcome::Interrupted) => Duration::ZERO,
                _ => continue,
            };
            prop_assert!(next_start(&log, index).is_some_and(|(at, _)| at <= *ended_at + limit));
        }
    }

    #[test]
    fn a_failure_is_never_retried_early_without_an_edit(log in any_run()) {
        // Per key: the scope of the running turn, whether an edit is pending, the earliest retry.
        let mut keys = [(Scope::Everything, false, None); 3];
        for (at, key, seen) in &log {
            let (scope, edited, not_before) = &mut keys[usize::from(*key)];
            match seen {
                Seen::Pushed(Trigger::Edit) => *edited = true,
                Seen::Ended(Outcome::Failed) if *scope == Scope::Everything => {
                    *not_before = Some(*at + FIRST_BACKOFF);
                }
                Seen::Started(turn) => {
                    *scope = turn.scope;
                    if turn.scope == Scope::Everything {
                        let earliest = not_before.take();
                        prop_assert!(std::mem::take(edited) || earliest.is_none_or(|t| t <= *at));
                    }
                }
                _ => {}
            }
        }
    }
}
