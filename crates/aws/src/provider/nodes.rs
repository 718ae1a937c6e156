//! The entry points for the Node controllers.

use std::sync::Arc;

use evenkeel_core::node::Node;
use evenkeel_core::provider::{Detail, Existence, Machines, RouteResults, Routes, Tagging};
use evenkeel_core::queue::Turn;

use super::Provider;
use crate::gateway::Caller;
use crate::machines;

impl Machines for Provider {
    fn may_have(&self, node: &Node) -> bool {
        machines::may_have(node, &self.cluster)
    }

    async fn find(&self, node: &Node, detail: Detail) -> Existence {
        let found = self.finder.find(&self.clients, &self.cluster, node, detail).await;
        found.unwrap_or_else(|error| Existence::Unknown(error.to_string()))
    }

    fn tagging_mark(&self) -> (&'static str, String) {
        self.tagger.mark()
    }

    async fn tag(&self, node: &Node, turn: &Turn) -> Tagging {
        self.tagger.tag(self.aws(&Caller::new(turn.clone())), &self.cluster, node).await
    }

    async fn untag(&self, node: &Node, turn: &Turn) -> Tagging {
        self.tagger.untag(self.aws(&Caller::new(turn.clone())), &self.cluster, node).await
    }
}

impl Routes for Provider {
    async fn sync_routes(&self, nodes: &[Arc<Node>], turn: &Turn) -> Result<RouteResults, String> {
        self.router.sync(self.aws(&Caller::new(turn.clone())), &self.cluster, nodes).await
    }
}
