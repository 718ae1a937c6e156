//! The cloud-node and lifecycle controllers. They share one queue and one look-up, so a Node is
//! never initialised and deleted at the same time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::Instrument;

use super::{Change, Node};
use crate::manager::Context;
use crate::provider::{Detail, Existence, Machines};
use crate::queue::{Outcome, Queue, Trigger};
use crate::writer::WriteError;

/// A Node that cannot be initialised is tried this soon at first, then less and less often.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const CONFLICT_RETRY: Duration = Duration::from_millis(500);

pub(crate) struct NodeController<P> {
    pub(super) context: Arc<Context<P>>,
    queue: Arc<Queue<SmolStr>>,
    /// Taken out for the length of a turn.
    notes: Mutex<BTreeMap<SmolStr, Notes>>,
}

/// What we remember of one Node.
pub(super) struct Notes {
    uid: SmolStr,
    first_seen: Instant,
    last_looked_up: Option<Instant>,
    /// Since when, and in how many look-ups in a row, the cloud has not listed its machine.
    pub absence: Option<(Instant, u32)>,
    said: Option<String>,
}

impl Notes {
    /// Logs a lasting problem once.
    pub fn say(&mut self, problem: String) {
        if self.said.as_ref() != Some(&problem) {
            tracing::warn!(problem);
            self.said = Some(problem);
        }
    }
}

impl<P: Machines> NodeController<P> {
    pub fn new(context: Arc<Context<P>>) -> Arc<Self> {
        Arc::new(Self { queue: context.queue("node"), context, notes: Mutex::default() })
    }

    pub async fn run(self: &Arc<Self>) {
        let Some(nodes) = self.context.nodes.synced(&self.context.stop).await else { return };
        for node in nodes {
            self.queue.push(
                &node.name,
                if node.is_uninitialised() { Trigger::Edit } else { Trigger::Check },
            );
        }
        let reconcile = |name: SmolStr, _| {
            let (this, span) = (self.clone(), tracing::info_span!("sync", node = %name));
            async move { this.reconcile(&name).await }.instrument(span)
        };
        self.queue.run(&self.context.stop, reconcile).await;
    }

    /// Heartbeats and our own writes enqueue nothing.
    pub fn on_node(&self, change: &Change) {
        let still_to_initialise = change.new.as_ref().is_some_and(|node| node.is_uninitialised());
        if change.affects(|node| (node.ready, &node.provided_ips))
            || (still_to_initialise
                && change.affects(|node| (node.is_uninitialised(), &node.provider_id)))
        {
            self.queue.push(&change.name, Trigger::Edit);
        }
    }

    async fn reconcile(&self, name: &SmolStr) -> Outcome {
        let known = self.notes.lock().remove(name);
        let Some(node) = self.context.nodes.get(name) else { return Outcome::Done };
        let mut notes = known.filter(|notes| notes.uid == node.uid).unwrap_or_else(|| Notes {
            uid: node.uid.clone(),
            first_seen: Instant::now(),
            last_looked_up: None,
            absence: None,
            said: None,
        });
        let outcome = match self.sync(node, &mut notes).await {
            Ok(next) => Outcome::RetryAfter(next),
            Err(error) if error.is_outdated() => Outcome::RetryAfter(CONFLICT_RETRY),
            Err(error) => {
                notes.say(format!("cannot update the Node: {error}"));
                Outcome::Failed
            }
        };
        self.notes.lock().insert(name.clone(), notes);
        outcome
    }

    /// Returns when to look again.
    async fn sync(&self, node: Arc<Node>, notes: &mut Notes) -> Result<Duration, WriteError> {
        let settings = &self.context.settings;
        let to_initialise = settings.node_initialisation && node.is_uninitialised();
        let to_monitor = settings.node_lifecycle && !node.ready;
        let refresh_in = notes
            .last_looked_up
            .map_or(Duration::ZERO, |at| settings.node_status_period.saturating_sub(at.elapsed()));
        if node.ready {
            notes.absence = None;
        }
        if settings.node_lifecycle
            && node.ready
            && node.is_tainted_as_shut_down()
            && self.context.provider.may_have(&node)
        {
            self.set_shut_down(&node, false).await?;
            return Ok(CONFLICT_RETRY);
        }
        if !to_initialise && !to_monitor && (!settings.node_initialisation || !refresh_in.is_zero())
        {
            return Ok(if settings.node_initialisation {
                refresh_in
            } else {
                settings.node_status_period
            });
        }

        let detail = if to_initialise { Detail::Labels } else { Detail::State };
        let Some(existence) =
            self.context.stop.run_until_cancelled(self.context.provider.find(&node, detail)).await
        else {
            return Ok(Duration::ZERO);
        };
        // A look-up waits for its batch, and a new Node changes often.
        let same = |newest: &Arc<Node>| {
            (&newest.uid, &newest.provider_id) == (&node.uid, &node.provider_id)
        };
        let Some(newest) = self.context.nodes.get(&node.name).filter(same) else {
            return Ok(Duration::ZERO);
        };
        let mut node = (*newest).clone();
        let patience =
            (notes.first_seen.elapsed() / 2).max(FIRST_RETRY).min(settings.node_status_period);
        match &existence {
            Existence::Present(machine)
                if settings.node_initialisation && (to_initialise || !node.is_uninitialised()) =>
            {
                node = self.describe(node, machine, notes).await?;
            }
            Existence::NotOurs(None) => return Ok(settings.node_status_period),
            Existence::NotOurs(Some(why)) => {
                notes.say(format!("leaving the Node alone: {why}"));
                notes.absence = None;
                return Ok(patience);
            }
            Existence::Unknown(why) => {
                notes.say(format!("cannot look up the Node's machine: {why}"));
            }
            _ => {}
        }
        if !matches!(existence, Existence::Unknown(_)) {
            notes.last_looked_up = Some(Instant::now());
        }
        if settings.node_lifecycle {
            self.follow_lifecycle(&node, &existence, notes).await?;
        }
        let waiting = (settings.node_initialisation && node.is_uninitialised())
            || matches!(existence, Existence::Unknown(_));
        let periods = [
            (true, settings.node_status_period),
            (to_monitor, settings.node_monitor_period),
            (waiting, patience),
        ];
        Ok(periods
            .into_iter()
            .filter_map(|(applies, period)| applies.then_some(period))
            .min()
            .unwrap_or_default())
    }
}
