//! Nodes: one store, and the controllers that tie them to the cloud's machines.

mod controller;
mod initialise;
mod lifecycle;
mod model;
mod routes;
mod store;
mod tagging;
mod write;

pub(crate) use controller::NodeController;
pub use model::{Address, AddressType, Member, Node, REGION_LABEL, Selector, Standing};
pub(crate) use routes::RouteController;
pub(crate) use store::{Change, Store};
pub(crate) use tagging::TaggingController;
