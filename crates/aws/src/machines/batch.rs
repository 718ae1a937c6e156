//! Many callers each ask for one thing; AWS is asked once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until};

use crate::gateway::Result;

/// A lone request waits only this long for company...
const MIN_WAIT: Duration = Duration::from_millis(50);
/// ...but batches that are not full leave no more often than this, however requests trickle in.
const MIN_GAP: Duration = Duration::from_secs(1);

pub(super) struct Batcher<K, V> {
    capacity: usize,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    open: Option<(Arc<Batch<K, V>>, usize)>,
    last_departure: Option<Instant>,
}

struct Batch<K, V> {
    departure: Instant,
    keys: Mutex<BTreeSet<K>>,
    answers: OnceCell<Result<BTreeMap<K, Vec<V>>>>,
}

impl<K: Ord + Clone, V: Clone> Batcher<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::new(State { open: None, last_departure: None }) }
    }

    /// Everything that `fetch` found for this key. A failure is every caller's: asking again one by
    /// one would multiply the load just when AWS is struggling.
    pub async fn get<F>(&self, key: K, fetch: impl FnOnce(Vec<K>) -> F) -> Result<Vec<V>>
    where
        F: Future<Output = Result<Vec<(K, V)>>>,
    {
        let batch = self.join(key.clone());
        let send = async {
            sleep_until(batch.departure).await;
            self.state.lock().open.take_if(|(open, _)| Arc::ptr_eq(open, &batch));
            let keys = batch.keys.lock().iter().cloned().collect();
            let mut answers = BTreeMap::<_, Vec<_>>::new();
            for (key, value) in Box::pin(fetch(keys)).await? {
                answers.entry(key).or_default().push(value);
            }
            Ok(answers)
        };
        let answers = batch.answers.get_or_init(|| send).await.as_ref().map_err(Clone::clone)?;
        Ok(answers.get(&key).cloned().unwrap_or_default())
    }

    fn join(&self, key: K) -> Arc<Batch<K, V>> {
        let mut state = self.state.lock();
        let now = Instant::now();
        let departure = match state.last_departure {
            // The overflow of a full batch leaves with it.
            Some(last) if last > now => last,
            last => (now + MIN_WAIT).max(last.map_or(now, |last| last + MIN_GAP)),
        };
        let (batch, size) =
            state.open.take().filter(|(_, size)| *size < self.capacity).unwrap_or_else(|| {
                (Arc::new(Batch { departure, keys: Mutex::default(), answers: OnceCell::new() }), 0)
            });
        batch.keys.lock().insert(key);
        *state =
            State { last_departure: Some(batch.departure), open: Some((batch.clone(), size + 1)) };
        batch
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// The size of each call when a thousand requests arrive this far apart.
    async fn calls(spacing: Duration) -> Vec<usize> {
        let (batcher, calls) = (&Batcher::new(200), &Mutex::new(Vec::new()));
        let fetch = |keys: Vec<u32>| async move {
            calls.lock().push(keys.len());
            Ok(keys.into_iter().map(|key| (key, key * 2)).collect())
        };
        let requests = (0..1000).map(|key| async move {
            sleep(spacing * key).await;
            assert_eq!(batcher.get(key, fetch).await, Ok(vec![key * 2]));
        });
        join_all(requests).await;
        calls.lock().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_split_only_by_the_capacity() {
        assert_eq!(calls(Duration::ZERO).await, [200; 5]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_costs_one_call_a_second() {
        assert_eq!(calls(Duration::from_millis(30)).await.len(), 31);
    }
}
