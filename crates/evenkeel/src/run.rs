//! From flags to a running controller, and back to a released Lease.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use evenkeel_aws::{CloudConfig, Options, Provider};
use evenkeel_core::election::{self, Election};
use evenkeel_core::fence::Fence;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::flags::{ElectionFlags, Flags};

pub async fn run(flags: Flags) -> Result<()> {
    let stop = stop_on_signal()?;
    let config = match flags.cloud_config.as_deref() {
        Some(path) => cloud_config(path)
            .with_context(|| format!("cannot use the cloud config {}", path.display()))?,
        None => CloudConfig::default(),
    };
    let options =
        Options { config, cluster_name: flags.cluster_name, rate_limits: flags.rate_limits };
    let kubernetes = kubernetes_config(flags.kubeconfig.as_deref())
        .await
        .context("cannot find the API server")?;
    let client = Client::try_from(kubernetes.clone())?;

    let lead = async |fence: Fence| {
        let connecting = Provider::connect(options, evenkeel_aws::sdk_defaults(), fence.clone());
        if let Some(provider) = stop.run_until_cancelled(Box::pin(connecting)).await {
            evenkeel_core::service::run(client, provider?, fence, stop.clone()).await;
        }
        Ok(())
    };
    if !flags.election.enabled {
        return lead(Fence::always_open()).await;
    }
    // A client of its own, so that no burst of other requests can delay a renewal.
    let election = Election::new(Client::try_from(kubernetes)?, election_settings(flags.election))?;
    Box::pin(election.run(&stop, lead)).await?.unwrap_or(Ok(()))
}

fn cloud_config(path: &Path) -> Result<CloudConfig> {
    let mut text = String::new();
    File::open(path)?.take(CloudConfig::MAX_BYTES as u64 + 1).read_to_string(&mut text)?;
    let config = CloudConfig::parse(&text)?;
    for line in &config.ignored {
        tracing::warn!("cloud config {line}");
    }
    Ok(config)
}

async fn kubernetes_config(path: Option<&Path>) -> Result<Config> {
    let mut config = match path {
        Some(path) => {
            Config::from_custom_kubeconfig(
                Kubeconfig::read_from(path)?,
                &KubeConfigOptions::default(),
            )
            .await?
        }
        None => Config::infer().await?,
    };
    // A retry inside the client would not pass the fence again. The queue does the retrying.
    config.default_retry = false;
    Ok(config)
}

fn election_settings(flags: ElectionFlags) -> election::Settings {
    let ElectionFlags { lease_duration, renew_deadline, retry_period, name, namespace, .. } = flags;
    let identity =
        format!("{}_{}", gethostname::gethostname().to_string_lossy(), uuid::Uuid::new_v4());
    election::Settings { namespace, name, identity, lease_duration, renew_deadline, retry_period }
}

/// The first signal lets writes in flight finish. A second one ends the process at once.
fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if token.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("stopping");
            token.cancel();
        }
    });
    Ok(stop)
}
