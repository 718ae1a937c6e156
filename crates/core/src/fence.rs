//! The moment after which this process may no longer write.
//!
//! Writers ask the clock themselves, just before they send. A flag cleared by the election task
//! would be too late: after a pause, a writer can run before that task does.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Fence(Arc<Mutex<State>>);

#[derive(Debug)]
enum State {
    Closed,
    OpenUntil(Instant),
    Open,
}

impl Fence {
    /// For a process that runs without leader election.
    pub fn always_open() -> Self {
        Self(Arc::new(Mutex::new(State::Open)))
    }

    pub fn open_until(deadline: Instant) -> Self {
        Self(Arc::new(Mutex::new(State::OpenUntil(deadline))))
    }

    pub fn is_open(&self) -> bool {
        match *self.0.lock() {
            State::Closed => false,
            State::OpenUntil(deadline) => Instant::now() < deadline,
            State::Open => true,
        }
    }

    pub fn close(&self) {
        *self.0.lock() = State::Closed;
    }

    /// Moves the deadline. A fence that has lapsed stays shut, because someone else may have led
    /// since and everything we remember would be stale.
    pub(crate) fn extend(&self, deadline: Instant) {
        if let State::OpenUntil(current) = &mut *self.0.lock()
            && Instant::now() < *current
        {
            *current = deadline;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_lapsed_fence_cannot_be_reopened() {
        let fence = Fence::open_until(Instant::now() + SECOND);
        fence.extend(Instant::now() + 2 * SECOND);
        tokio::time::advance(SECOND).await;
        assert!(fence.is_open());

        tokio::time::advance(SECOND).await;
        fence.extend(Instant::now() + SECOND);
        assert!(!fence.is_open());
    }
}
