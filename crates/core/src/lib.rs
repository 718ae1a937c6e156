//! The cloud-independent half of Evenkeel.
//!
//! ```text
//! watches -> slim caches -> one queue -> reconcile(Service, Nodes) -> provider
//! ```
//!
//! [`service::run`] ties these together for as long as [`election`] holds the [`fence::Fence`]
//! open. A cloud plugs in through [`provider::LoadBalancers`].

pub mod election;
mod events;
pub mod fence;
pub mod node;
pub mod provider;
pub mod queue;
pub mod service;
mod watch;
mod writer;
