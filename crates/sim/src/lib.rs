//! A strict simulator of the EC2, Classic ELB and ELBv2 Query APIs.
//!
//! One [`Sim`] is one AWS account in one region. Clients reach it in process through [`Sim::handle`] or over
//! loopback through [`Sim::serve`]; a test steers it through the same handle. All time is `tokio::time` and all
//! chance comes from the seed, so a run on a paused clock repeats exactly. `docs/simulator.md` lists what is modelled.
//!
//! ```
//! use evenkeel_sim::{Api, Settings, Sim};
//!
//! let sim = Sim::new("eu-west-1", 7, Settings::instant());
//! let account = sim.add_standard_account("prod")?;
//! let node = sim.add_instance(account.node(0))?;
//! sim.act(Api::Ec2, "CreateTags", &[("ResourceId.1", &node.id), ("Tag.1.Key", "team"), ("Tag.1.Value", "web")])?;
//! assert_eq!(sim.snapshot().instances[&node.id].tags["team"], "web");
//! # Ok::<(), evenkeel_sim::ApiError>(())
//! ```

mod account;
mod ec2;
mod elb;
mod error;
mod faults;
mod fixtures;
mod iam;
mod log;
mod metadata;
mod pipeline;
mod server;
mod settings;
mod sim;
pub mod snapshot;
mod sts;
mod throttle;
mod wire;

pub use account::ACCOUNT_ID;
pub use error::ApiError;
pub use faults::{Hold, RandomFaults};
pub use fixtures::{InstanceSpec, StandardAccount, SubnetSpec};
pub use http::StatusCode;
pub use iam::IamPolicy;
pub use log::{Call, Match, Outcome};
pub use pipeline::ReplyLost;
pub use server::Server;
pub use settings::{Assumptions, Bucket, Buckets, Lag, Latency, Quotas, Settings, Timings};
pub use sim::Sim;
pub use snapshot::Snapshot;
pub use sts::ASSUMED_ROLE_KEY;
pub use wire::{Api, Xml};
