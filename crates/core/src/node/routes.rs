//! The route controller: each Node's pod range is routed to its machine, and the Node's
//! `NetworkUnavailable` condition says whether it is. All Nodes share one table, so the queue has
//! one key.

use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use parking_lot::Mutex;
use serde_json::json;

use super::{Change, Node};
use crate::events::Source;
use crate::manager::Context;
use crate::metrics;
use crate::provider::Routes;
use crate::queue::{Outcome, Queue, Trigger, Turn};

pub(crate) struct RouteController<P> {
    context: Arc<Context<P>>,
    queue: Arc<Queue<()>>,
    last_error: Mutex<Option<String>>,
}

impl<P: Routes> RouteController<P> {
    pub fn new(context: Arc<Context<P>>) -> Arc<Self> {
        Arc::new(Self { queue: context.queue("route"), context, last_error: Mutex::default() })
    }

    pub async fn run(self: &Arc<Self>) {
        if self.context.nodes.synced(&self.context.stop).await.is_none() {
            return;
        }
        self.queue.push(&(), Trigger::Check);
        let reconcile = |(), turn| {
            let this = self.clone();
            async move { this.reconcile(&turn).await }
        };
        self.queue.run(&self.context.stop, reconcile).await;
    }

    /// As a check, which does not interrupt the pass that is creating other Nodes' routes.
    pub fn on_node(&self, change: &Change) {
        if change.affects(|node| (&node.provider_id, &node.pod_ranges)) {
            self.queue.push(&(), Trigger::Check);
        }
    }

    async fn reconcile(&self, turn: &Turn) -> Outcome {
        metrics::ROUTE_SYNCS.add(&[]);
        let error = match self.context.provider.sync_routes(&self.context.nodes.all(), turn).await {
            Ok(results) => {
                join_all(
                    results.iter().map(|(node, result)| self.report(node, result.as_ref().err())),
                )
                .await;
                None
            }
            Err(error) => Some(error).filter(|_| !turn.is_obsolete()),
        };
        let previous = std::mem::replace(&mut *self.last_error.lock(), error.clone());
        if let Some(error) = error.filter(|error| previous.as_ref() != Some(error)) {
            tracing::warn!(error, "cannot sync routes");
        }
        Outcome::RetryAfter(self.context.settings.route_period)
    }

    /// A failed write is made again by the next pass.
    async fn report(&self, node: &Node, failure: Option<&String>) {
        if node.network_unavailable == Some(failure.is_some()) {
            return;
        }
        let (status, reason, message) = match failure {
            None => ("False", "RouteCreated", "RouteController created a route"),
            Some(why) => {
                self.context.events.failure(Source::Routes, node, "FailedToCreateRoute", why);
                ("True", "NoRouteCreated", "RouteController failed to create a route")
            }
        };
        let now = Time(Timestamp::now());
        let condition = json!({
            "type": "NetworkUnavailable",
            "status": status,
            "reason": reason,
            "message": message,
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        });
        let written = self
            .context
            .writer
            .patch_node_status(node, Patch::Strategic, json!({"conditions": [condition]}))
            .await;
        if let Some(error) = written.err().filter(|error| !error.is_outdated()) {
            tracing::warn!(node = %node.name, %error, "cannot set the Node's network condition");
        }
    }
}
