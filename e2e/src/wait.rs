//! Waiting for a condition, with a deadline.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, timeout};

/// Long enough that only a fault reaches it, even on two busy cores.
pub const PATIENCE: Duration = Duration::from_secs(150);

const POLL: Duration = Duration::from_millis(100);

/// Runs `check` until it succeeds. At the deadline, its last error says what never came true.
pub async fn eventually<T>(check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    within(PATIENCE, check).await
}

/// [`eventually`], with another deadline.
pub async fn within<T>(limit: Duration, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + limit;
    loop {
        let outcome = check().await;
        if outcome.is_ok() || Instant::now() >= deadline {
            return outcome.with_context(|| format!("still not so after {limit:?}"));
        }
        sleep(POLL).await;
    }
}

/// Waits for a future that might otherwise never end. `what` completes "waiting until".
pub async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(PATIENCE, future).await.with_context(|| format!("waiting until {what}"))
}
