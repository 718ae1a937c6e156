//! The Service controller: Service, Node, retry and drift events all enter one queue, keyed by
//! Service.

mod cache;
mod marks;
mod model;
mod reconcile;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use kube::Client;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::events::Recorder;
use crate::fence::Fence;
use crate::node::Node;
use crate::provider::LoadBalancers;
use crate::queue::{Outcome, Queue, Trigger};
use crate::watch::{self, Update};
use crate::writer::Writer;
use cache::Cache;
pub use model::{Demand, Key, Marks, Port, Protocol, Service, Spec, TrafficPolicy};
use reconcile::Progress;

/// How often each Service is compared with the cloud.
const CHECK_PERIOD: Duration = Duration::from_mins(5);
/// With many Services the period stretches, so that checks stay a small share of the rate limits.
const MIN_CHECK_GAP: Duration = Duration::from_secs(1);
/// How long stopping waits for Events that are still unsent.
const EVENT_GRACE: Duration = Duration::from_secs(1);

struct Controller<P> {
    provider: P,
    queue: Queue<Key>,
    cache: Mutex<Cache>,
    writer: Writer,
    events: Recorder,
    services_listed: SetOnce<()>,
    nodes_listed: SetOnce<()>,
    progress: Mutex<BTreeMap<Key, Progress>>,
    /// The last warning given about each Node.
    reported_nodes: Mutex<BTreeMap<SmolStr, String>>,
    /// The Services found at start-up that have not yet had a whole turn.
    unchecked: Mutex<BTreeSet<Key>>,
}

/// Serves Services until `stop`. Returns once no write to the cloud or to Kubernetes is in flight.
pub async fn run<P: LoadBalancers>(
    client: Client,
    provider: P,
    fence: Fence,
    stop: CancellationToken,
) {
    let writer = Writer::new(client.clone(), fence);
    let (events, delivery) = Recorder::new(writer.clone());
    let controller = Arc::new(Controller {
        provider,
        queue: Queue::default(),
        cache: Mutex::default(),
        writer,
        events,
        services_listed: SetOnce::new(),
        nodes_listed: SetOnce::new(),
        progress: Mutex::default(),
        reported_nodes: Mutex::default(),
        unchecked: Mutex::default(),
    });
    let mut delivery = pin!(delivery);
    tokio::select! {
        biased;
        () = controller.serve(&stop) => {}
        () = watch::follow(client.clone(), |update| controller.on_service(update)) => {}
        () = watch::follow(client, |update| controller.on_node(update)) => {}
        () = controller.check_for_drift() => {}
        () = &mut delivery => return,
    }
    drop(controller);
    timeout(EVENT_GRACE, delivery).await.ok();
}

impl<P: LoadBalancers> Controller<P> {
    async fn serve(self: &Arc<Self>, stop: &CancellationToken) {
        // Acting on a partial list of Nodes would deregister the rest.
        let synced = join(self.services_listed.wait(), self.nodes_listed.wait());
        if stop.run_until_cancelled(synced).await.is_none() {
            return;
        }
        self.enqueue_existing();
        let reconcile = |key: Key, turn| {
            let (this, span) = (self.clone(), tracing::info_span!("sync", service = %key));
            let reconcile = async move {
                let outcome = this.reconcile(&key, &turn).await;
                let mut unchecked = this.unchecked.lock();
                if outcome != Outcome::Interrupted && unchecked.remove(&key) && unchecked.is_empty()
                {
                    tracing::info!(parent: None, "all Services checked");
                }
                outcome
            };
            reconcile.instrument(span)
        };
        self.queue.run(stop, reconcile).await;
    }

    fn enqueue_existing(&self) {
        let (mut engaged, mut unchecked) = (Vec::new(), self.unchecked.lock());
        for (service, is_engaged) in self.cache.lock().services() {
            let settled =
                service.spec.demand == Demand::LoadBalancer && !service.marks.ingress.is_empty();
            self.queue.push(&service.key, if settled { Trigger::Check } else { Trigger::Edit });
            unchecked.insert(service.key.clone());
            engaged.extend(is_engaged.then(|| service.clone()));
        }
        self.provider.expect(&engaged);
        tracing::info!(services = unchecked.len(), "caches synced");
        if unchecked.is_empty() {
            tracing::info!("all Services checked");
        }
    }

    /// Spreads the checks evenly over the period.
    async fn check_for_drift(&self) {
        join(self.services_listed.wait(), self.nodes_listed.wait()).await;
        loop {
            let keys: Vec<_> =
                self.cache.lock().services().map(|(service, _)| service.key.clone()).collect();
            let count = u32::try_from(keys.len()).unwrap_or(u32::MAX);
            let gap = (CHECK_PERIOD / count.max(1)).max(MIN_CHECK_GAP);
            if keys.is_empty() {
                sleep(gap).await;
            }
            for key in keys {
                sleep(gap).await;
                self.queue.push(&key, Trigger::Check);
            }
        }
    }

    fn on_service(&self, update: Update<Service>) {
        let mut cache = self.cache.lock();
        let gone = match update {
            Update::Changed(service) if cache.is_stale(&service) => Vec::new(),
            Update::Listed(service) | Update::Changed(service) => {
                let key = service.key.clone();
                self.store(&mut cache, service);
                cache.drop_if_irrelevant(&key);
                Vec::new()
            }
            Update::Deleted(service) => {
                cache.current(&service).map(|_| service.key).into_iter().collect()
            }
            Update::Complete(uids) => {
                self.services_listed.set(()).ok();
                cache.services_missing_from(&uids)
            }
        };
        for key in gone {
            cache.remove_service(&key);
            self.queue.push(&key, Trigger::Edit);
        }
    }

    fn store(&self, cache: &mut Cache, service: Service) {
        let (key, selector) = (service.key.clone(), self.provider.selector(&service));
        // The first list is enqueued as a whole, at a priority that suits each Service.
        let trigger =
            cache.put_service(service, selector).filter(|_| self.services_listed.initialized());
        if let Some(trigger) = trigger {
            if trigger == Trigger::Edit {
                self.progress.lock().insert(key.clone(), Progress::Edited);
            }
            self.queue.push(&key, trigger);
        }
    }

    fn on_node(&self, update: Update<Node>) {
        let mut cache = self.cache.lock();
        let was_listed = self.nodes_listed.initialized();
        let changes = match update {
            Update::Listed(node) | Update::Changed(node) => vec![(node.name.clone(), Some(node))],
            Update::Deleted(node) => vec![(node.name, None)],
            Update::Complete(uids) => {
                self.nodes_listed.set(()).ok();
                cache.nodes_missing_from(&uids).into_iter().map(|name| (name, None)).collect()
            }
        };
        for (name, node) in changes {
            if node.is_none() {
                self.reported_nodes.lock().remove(&name);
            }
            for (key, trigger) in cache.set_node(&name, node).into_iter().filter(|_| was_listed) {
                self.queue.push(&key, trigger);
            }
        }
    }
}
