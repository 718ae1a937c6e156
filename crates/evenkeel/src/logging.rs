//! Log lines on standard error.

use std::io::{IsTerminal, stderr};

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// The level at which Kubernetes components conventionally start to log for debugging.
const DEBUG_VERBOSITY: u32 = 4;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn init(format: Format, verbosity: u32) {
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    let lines = match format {
        Format::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter(verbosity)).init();
}

/// Libraries stay at warnings whatever the verbosity: the SDK's debug output includes requests.
fn filter(verbosity: u32) -> Targets {
    let level = if verbosity >= DEBUG_VERBOSITY { Level::DEBUG } else { Level::INFO };
    Targets::new()
        .with_default(Level::WARN)
        .with_target("evenkeel", level)
        // It logs any reply that it cannot parse, and a TokenReview holds a token. Its errors reach
        // us anyway.
        .with_target("kube_client::client", LevelFilter::OFF)
        .with_target("kube_client::client::tls", Level::WARN)
        // Anyone who can reach the port could fill the log with failed handshakes.
        .with_target("rustls", Level::ERROR)
}
