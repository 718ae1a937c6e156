//! The machines behind Nodes, and the routes to them.

use std::sync::Arc;

use crate::node::{Address, Node};
use crate::queue::{Outcome, Turn};

pub trait Machines: Send + Sync + 'static {
    /// False if the Node is plainly in another cloud or region. Makes no call.
    fn may_have(&self, node: &Node) -> bool;

    /// Called for many Nodes at once; the provider batches.
    fn find(&self, node: &Node, detail: Detail) -> impl Future<Output = Existence> + Send;

    /// The label, and its value, of a Node whose machine has the tags that are configured now.
    fn tagging_mark(&self) -> (&'static str, String);

    fn tag(&self, node: &Node, turn: &Turn) -> impl Future<Output = Tagging> + Send;

    fn untag(&self, node: &Node, turn: &Turn) -> impl Future<Output = Tagging> + Send;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    State,
    /// Also [`Machine::labels`], which can cost further calls.
    Labels,
}

#[derive(Debug)]
pub enum Existence {
    Present(Machine),
    /// The cloud says that the machine was terminated.
    Gone,
    /// The Node names a machine in our region, and the cloud does not list it.
    Unlisted,
    /// Somebody else's, as far as we can tell. With the reason, unless that is obvious and final.
    NotOurs(Option<String>),
    Unknown(String),
}

#[derive(Debug)]
pub struct Machine {
    pub provider_id: String,
    pub instance_type: Option<String>,
    pub zone: Option<String>,
    pub region: Option<String>,
    pub addresses: Vec<Address>,
    pub stopped: bool,
    /// The cloud's own labels, or why the Node has to wait for them. None overwrites a label.
    pub labels: Result<Vec<(String, String)>, String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Tagging {
    Done,
    /// There is nothing of ours to tag.
    NoMachine,
    Later(Outcome),
}

/// For each Node that should have a route, whether it has one.
pub type RouteResults = Vec<(Arc<Node>, Result<(), String>)>;

pub trait Routes: Send + Sync + 'static {
    fn sync_routes(
        &self,
        nodes: &[Arc<Node>],
        turn: &Turn,
    ) -> impl Future<Output = Result<RouteResults, String>> + Send;
}
