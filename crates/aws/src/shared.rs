//! One read that serves every Service.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::gateway::{Caller, Error, Result};

/// Makes concurrent callers share one read, and its failure too: otherwise each would sit through
/// its own time-outs in turn.
#[derive(Default)]
pub struct SingleFlight(tokio::sync::Mutex<Option<(Instant, Error)>>);

impl SingleFlight {
    /// Runs `read`, unless `is_needed` has become false by the time it is our turn.
    pub async fn run<F>(
        &self,
        is_needed: impl Fn() -> bool,
        read: impl FnOnce(Caller) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        if !is_needed() {
            return Ok(());
        }
        let asked = Instant::now();
        let mut last_failure = self.0.lock().await;
        match &*last_failure {
            _ if !is_needed() => return Ok(()),
            Some((at, error)) if *at > asked => return Err(error.clone()),
            _ => {}
        }
        let result = read(Caller::for_everyone()).await;
        *last_failure = result.clone().err().map(|error| (Instant::now(), error));
        result
    }
}

/// The latest result of a read, with the time at which that read began.
#[derive(Default)]
pub struct Shared<T> {
    latest: Mutex<(Option<Instant>, Arc<T>)>,
    flight: SingleFlight,
}

impl<T> Shared<T> {
    /// A result from a read that began no earlier than `since`.
    pub async fn get<F>(&self, since: Instant, read: impl FnOnce(Caller) -> F) -> Result<Arc<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let refresh = |caller| async {
            let began = Instant::now();
            let value = read(caller).await?;
            *self.latest.lock() = (Some(began), Arc::new(value));
            Ok(())
        };
        self.flight.run(|| self.latest.lock().0 < Some(since), refresh).await?;
        Ok(self.latest())
    }

    /// Empty until a read has succeeded.
    pub fn latest(&self) -> Arc<T> {
        self.latest.lock().1.clone()
    }
}
