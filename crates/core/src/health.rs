//! What the health endpoints report. A standby runs nothing, and so is healthy and ready.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Long enough to sit out a restart of the API server.
const WATCH_PATIENCE: Duration = Duration::from_mins(3);
/// Longer than the watcher's longest back-off. A quiet watch that has recovered reports nothing, so
/// the absence of errors is the only sign.
const WATCH_RECOVERY: Duration = Duration::from_secs(90);

type Probe = Box<dyn Fn() -> Option<String> + Send>;

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Watches that have not completed their first list.
    unsynced: Vec<&'static str>,
    /// When each failing watch first and last failed.
    failing: BTreeMap<&'static str, (Instant, Instant)>,
    probes: Vec<Probe>,
}

impl Health {
    /// What is stuck, if anything.
    pub fn stuck(&self) -> Option<String> {
        let state = self.0.lock();
        let is_stuck = |(first, last): &(Instant, Instant)| {
            *last - *first > WATCH_PATIENCE && last.elapsed() < WATCH_RECOVERY
        };
        let watch = state.failing.iter().find(|(_, failures)| is_stuck(failures));
        watch
            .map(|(kind, _)| format!("the watch of {kind} keeps failing"))
            .or_else(|| state.probes.iter().find_map(|probe| probe()))
    }

    pub fn is_ready(&self) -> bool {
        self.0.lock().unsynced.is_empty()
    }

    /// Everything reported is forgotten when the result is dropped, at the end of a term.
    pub(crate) fn term(&self) -> impl Drop + use<> {
        struct Term(Health);
        impl Drop for Term {
            fn drop(&mut self) {
                *self.0.0.lock() = State::default();
            }
        }
        Term(self.clone())
    }

    pub(crate) fn add_probe(&self, probe: impl Fn() -> Option<String> + Send + 'static) {
        self.0.lock().probes.push(Box::new(probe));
    }

    pub(crate) fn watch_started(&self, kind: &'static str) {
        self.0.lock().unsynced.push(kind);
    }

    pub(crate) fn watch_synced(&self, kind: &'static str) {
        self.0.lock().unsynced.retain(|other| *other != kind);
    }

    pub(crate) fn watch_progressed(&self, kind: &'static str) {
        self.0.lock().failing.remove(kind);
    }

    pub(crate) fn watch_failed(&self, kind: &'static str) {
        let failing = &mut self.0.lock().failing;
        let streak = failing.get(kind).filter(|(_, last)| last.elapsed() < WATCH_RECOVERY);
        failing
            .insert(kind, (streak.map_or_else(Instant::now, |(first, _)| *first), Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_watch_is_stuck_only_while_it_has_been_failing_for_minutes() {
        let health = Health::default();
        for minutes in 0..5 {
            health.watch_failed("nodes");
            assert_eq!(health.stuck().is_some(), minutes > 3);
            advance(Duration::from_mins(1)).await;
        }
        advance(Duration::from_mins(1)).await;
        assert_eq!(health.stuck(), None);
    }
}
