//! What we learn from each call: metrics, and whether AWS can be reached at all.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::{Action, Api, Cause, Error};
use crate::metrics;

/// Longer than most AWS hiccups, which another replica would suffer too.
const UNREACHABLE_AFTER: Duration = Duration::from_mins(3);

#[derive(Default)]
pub struct Monitor {
    /// The first and the latest of the present run of calls without one usable answer.
    failing: Mutex<Option<(Instant, Instant)>>,
    unreachable: SetOnce<()>,
}

impl Monitor {
    pub async fn unreachable(&self) {
        self.unreachable.wait().await;
    }

    pub(super) fn record(
        &self,
        action: Action,
        took: Duration,
        error: Option<&Error>,
        status: Option<u16>,
    ) {
        let cause = error.map(|error| error.cause);
        measure(action, took, cause, status);
        let mut failing = self.failing.lock();
        // Minutes in which nothing was asked say nothing about AWS.
        let run = failing.take().filter(|(_, latest)| latest.elapsed() < UNREACHABLE_AFTER);
        if !matches!(cause, Some(Cause::Unanswered | Cause::Unauthenticated)) {
            return;
        }
        let first = run.map_or_else(Instant::now, |(first, _)| first);
        *failing = Some((first, Instant::now()));
        if first.elapsed() >= UNREACHABLE_AFTER {
            self.unreachable.set(()).ok();
        }
    }
}

fn measure(action: Action, took: Duration, cause: Option<Cause>, status: Option<u16>) {
    let service = match action.api {
        Api::Ec2 => "EC2",
        Api::Elb => "Elastic Load Balancing",
        Api::ElbV2 => "Elastic Load Balancing v2",
    };
    let outcome = match cause {
        None => "ok",
        Some(Cause::Throttled) => "throttled",
        Some(Cause::Unanswered) => "unanswered",
        Some(Cause::Denied | Cause::Unauthenticated) => "denied",
        Some(_) => "refused",
    };
    metrics::CALLS.add(&[service, action.name, outcome]);
    let request = request_label(action);
    metrics::DURATION.observe(&[&request], took);
    if cause.is_some() {
        metrics::ERRORS.add(&[&request]);
    }
    if cause == Some(Cause::Throttled) {
        metrics::THROTTLES.add(&[&format!("{service}::{}", action.name)]);
    }
    if let Some(status) = status.filter(|status| *status >= 400) {
        metrics::STATUSES.add(&[service, action.name, &status.to_string()]);
    }
}

/// Snake case, as in the Go controller's labels.
fn request_label(action: Action) -> String {
    if action.name == "DescribeInstances" {
        return "describe_instance".to_owned();
    }
    let words = action
        .name
        .chars()
        .flat_map(|c| [c.is_ascii_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]);
    words.flatten().skip(1).collect()
}
