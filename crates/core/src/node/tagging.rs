//! The tagging controller: the operator's tags go on each Node's machine, and off when the Node
//! goes. A label on the Node says which tags it has had, so a restart tags nothing again.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use smol_str::SmolStr;
use tracing::Instrument;

use super::{Change, Node};
use crate::manager::Context;
use crate::metrics;
use crate::provider::{Machines, Tagging};
use crate::queue::{Outcome, Queue, Trigger, Turn};

pub(crate) struct TaggingController<P> {
    context: Arc<Context<P>>,
    queue: Arc<Queue<SmolStr>>,
    /// The label of a tagged Node.
    mark: (&'static str, String),
    departed: Mutex<BTreeMap<SmolStr, Vec<Arc<Node>>>>,
}

impl<P: Machines> TaggingController<P> {
    pub fn new(context: Arc<Context<P>>) -> Arc<Self> {
        let (queue, mark) = (context.queue("tagging"), context.provider.tagging_mark());
        Arc::new(Self { context, queue, mark, departed: Mutex::default() })
    }

    pub async fn run(self: &Arc<Self>) {
        let Some(nodes) = self.context.nodes.synced(&self.context.stop).await else { return };
        for node in nodes.iter().filter(|node| self.needs_tags(node)) {
            self.queue.push(&node.name, Trigger::Check);
        }
        let reconcile = |name: SmolStr, turn| {
            let (this, span) = (self.clone(), tracing::info_span!("tag", node = %name));
            async move { this.reconcile(&name, &turn).await }.instrument(span)
        };
        self.queue.run(&self.context.stop, reconcile).await;
    }

    pub fn on_node(&self, change: &Change) {
        match (&change.old, &change.new) {
            (Some(old), None) => {
                self.departed.lock().entry(change.name.clone()).or_default().push(old.clone());
            }
            (_, Some(new))
                if self.needs_tags(new) && change.affects(|node| self.needs_tags(node)) => {}
            _ => return,
        }
        self.queue.push(&change.name, Trigger::Edit);
    }

    fn needs_tags(&self, node: &Node) -> bool {
        node.provider_id.is_some()
            && node.label(self.mark.0).is_none_or(|value| *value != self.mark.1)
    }

    /// Another Node has its machine, and may be marked as tagged already.
    fn has_successor(&self, departed: &Node) -> bool {
        self.context.nodes.all().iter().any(|node| node.provider_id == departed.provider_id)
    }

    async fn reconcile(&self, name: &SmolStr, turn: &Turn) -> Outcome {
        let provider = &self.context.provider;
        let next_departed = || self.departed.lock().get(name)?.first().cloned();
        while let Some(old) = next_departed() {
            if !self.has_successor(&old)
                && let Err(outcome) = settled(provider.untag(&old, turn).await)
            {
                return outcome;
            }
            let mut departed = self.departed.lock();
            departed.entry(name.clone()).or_default().retain(|other| other.uid != old.uid);
            departed.retain(|_, nodes| !nodes.is_empty());
        }
        let Some(node) = self.context.nodes.get(name).filter(|node| self.needs_tags(node)) else {
            return Outcome::Done;
        };
        match settled(provider.tag(&node, turn).await) {
            Ok(true) => {}
            Ok(false) => return Outcome::Done,
            Err(outcome) => return outcome,
        }
        match self.context.writer.label(&node, json!({self.mark.0: self.mark.1})).await {
            Ok(_) => metrics::TAGGING_DELAY.observe(&[], node.age()),
            Err(error) if error.is_outdated() => {}
            Err(error) => {
                tracing::warn!(%error, "cannot label the Node as tagged");
                return Outcome::Failed;
            }
        }
        Outcome::Done
    }
}

/// Whether anything was done, or how the turn ends.
fn settled(result: Tagging) -> Result<bool, Outcome> {
    match result {
        Tagging::Done => Ok(true),
        Tagging::NoMachine => Ok(false),
        Tagging::Later(outcome) => Err(outcome),
    }
}
