//! Log lines on standard error.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The level at which Kubernetes components conventionally start to log for debugging.
const DEBUG_VERBOSITY: u8 = 4;

/// Libraries stay at warnings whatever the verbosity: the SDK's debug output includes requests.
pub fn init(verbosity: u8) {
    let level = if verbosity >= DEBUG_VERBOSITY { Level::DEBUG } else { Level::INFO };
    let filter = Targets::new().with_target("evenkeel", level).with_default(Level::WARN);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .with_target(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
