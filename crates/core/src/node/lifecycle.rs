//! Tainting the Node of a stopped machine, and deleting that of one that is gone.
//!
//! Deleting a Node evicts its pods, so it takes evidence. A cloud's failure to list a machine is
//! weak evidence: new machines go unlisted for a while, and an error is none at all.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::Node;
use super::controller::{NodeController, Notes};
use super::model::{SHUTDOWN_TAINT, Taint};
use crate::events::Source;
use crate::provider::{Existence, Machines};
use crate::writer::WriteError;

/// AWS advises allowing its reads five minutes to catch up.
const ABSENCE_GRACE: Duration = Duration::from_mins(5);
const MIN_ABSENCES: u32 = 3;

impl<P: Machines> NodeController<P> {
    pub(super) async fn follow_lifecycle(
        &self,
        node: &Node,
        existence: &Existence,
        notes: &mut Notes,
    ) -> Result<(), WriteError> {
        let absence = notes.absence.take();
        match existence {
            // Even if its machine is gone: a replacement of the same name may have adopted it.
            _ if node.ready => Ok(()),
            Existence::Gone => self.delete(node, "its machine was terminated").await,
            Existence::Present(machine) if machine.stopped && !node.is_tainted_as_shut_down() => {
                self.set_shut_down(node, true).await
            }
            Existence::Unlisted => {
                let (since, count) = absence
                    .map_or((Instant::now(), 1), |(since, count)| (since, count.saturating_add(1)));
                notes.absence = Some((since, count));
                if since.elapsed() < ABSENCE_GRACE || count < MIN_ABSENCES {
                    return Ok(());
                }
                self.delete(node, "the cloud has not listed its machine for five minutes").await
            }
            Existence::Present(_) | Existence::NotOurs(_) | Existence::Unknown(_) => Ok(()),
        }
    }

    pub(super) async fn set_shut_down(
        &self,
        node: &Node,
        shut_down: bool,
    ) -> Result<(), WriteError> {
        let taint =
            Taint { key: SHUTDOWN_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() };
        let others = node.taints.iter().filter(|taint| taint.key != SHUTDOWN_TAINT);
        let taints: Vec<_> = others.chain(shut_down.then_some(&taint)).collect();
        self.context.writer.set_taints(node, &taints, json!({}), None).await?;
        tracing::info!(shut_down, "set the Node's shutdown taint");
        Ok(())
    }

    async fn delete(&self, node: &Node, why: &str) -> Result<(), WriteError> {
        // Someone's finalizer is holding it.
        if node.deleting {
            return Ok(());
        }
        let (events, result) = (&self.context.events, self.context.writer.delete_node(node).await);
        match &result {
            Ok(()) => {
                tracing::info!("deleted the Node because {why}");
                events.normal(
                    Source::Lifecycle,
                    node,
                    "DeletingNode",
                    &format!("Deleting node {} because {why}", node.name),
                );
            }
            Err(error) if error.is_outdated() => {}
            Err(error) => {
                events.failure(Source::Lifecycle, node, "DeletingNodeFailed", &error.to_string());
            }
        }
        result
    }
}
