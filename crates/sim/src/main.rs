//! Serves a standard account until Ctrl-C, and prints its endpoint and ids as one line of JSON.

use std::net::SocketAddr;

use clap::Parser;
use evenkeel_sim::{Settings, Sim};

/// A strict simulator of the EC2 and ELB APIs.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The loopback address to serve on.
    #[arg(long, default_value = "127.0.0.1:4566")]
    listen: SocketAddr,
    #[arg(long, default_value = "us-east-1")]
    region: String,
    /// The id in the `kubernetes.io/cluster/<id>` tags.
    #[arg(long, default_value = "demo")]
    cluster_id: String,
    /// How many instances to launch. Instance metadata describes the first.
    #[arg(long, default_value_t = 3)]
    instances: usize,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// No latency, lag, throttling or lingering.
    #[arg(long)]
    instant: bool,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args = Args::parse();
    let sim = Sim::new(
        &args.region,
        args.seed,
        if args.instant { Settings::instant() } else { Settings::default() },
    );
    let account = sim.add_standard_account(&args.cluster_id)?;
    let instances = (0..args.instances).map(|index| sim.add_instance(account.node(index)));
    let instances = instances.collect::<Result<Vec<_>, _>>()?;
    if let Some(first) = instances.first() {
        sim.serve_metadata_of(&first.id);
    }
    let server = sim.serve(args.listen).await?;
    println!(
        "{}",
        serde_json::json!({ "endpoint": server.url(), "account": account, "instances": instances })
    );
    Ok(tokio::signal::ctrl_c().await?)
}
