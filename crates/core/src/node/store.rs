//! The newest copy of every Node.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::Node;
use crate::watch::Update;

#[derive(Default)]
pub(crate) struct Store {
    nodes: Mutex<BTreeMap<SmolStr, Arc<Node>>>,
    listed: SetOnce<()>,
}

/// A Node that is replaced by another of the same name is a removal and then an addition.
pub(crate) struct Change {
    pub name: SmolStr,
    pub old: Option<Arc<Node>>,
    pub new: Option<Arc<Node>>,
}

impl Change {
    /// Whether the Node came or went, or this aspect of it changed.
    pub fn affects<'a, T: PartialEq>(&'a self, aspect: impl Fn(&'a Node) -> T) -> bool {
        self.old.as_deref().map(&aspect) != self.new.as_deref().map(&aspect)
    }
}

impl Store {
    /// Waits for the first complete list, since acting on part of one would undo the rest.
    /// Returns `None` if `stop` comes first.
    pub async fn synced(&self, stop: &CancellationToken) -> Option<Vec<Arc<Node>>> {
        stop.run_until_cancelled(self.listed.wait()).await?;
        Some(self.all())
    }

    pub fn get(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.lock().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().values().cloned().collect()
    }

    /// The first list yields no changes: controllers take it whole from [`Self::synced`].
    pub fn apply(&self, update: Update<Node>) -> Vec<Change> {
        let (mut nodes, was_listed) = (self.nodes.lock(), self.listed.initialized());
        let removal = |old: Arc<Node>| Change { name: old.name.clone(), old: Some(old), new: None };
        let changes = match update {
            Update::Listed(node) | Update::Changed(node) => {
                let node = Arc::new(node);
                let mut old = nodes.insert(node.name.clone(), node.clone());
                let replaced = old.take_if(|old| old.uid != node.uid).map(removal);
                replaced
                    .into_iter()
                    .chain([Change { name: node.name.clone(), old, new: Some(node) }])
                    .collect()
            }
            Update::Deleted(node) => nodes.remove(&node.name).map(removal).into_iter().collect(),
            Update::Complete(uids) => {
                self.listed.set(()).ok();
                nodes
                    .extract_if(.., |_, node| !uids.contains(&node.uid))
                    .map(|(_, old)| removal(old))
                    .collect()
            }
        };
        if was_listed { changes } else { Vec::new() }
    }
}
