//! What the controllers need from a cloud. The core owns everything written to Kubernetes; a
//! provider only acts on its cloud and reports.

mod load_balancers;
mod machines;

pub use load_balancers::*;
pub use machines::*;
