//! moto, an AWS mock that others wrote, as a check on our own simulator.
//!
//! The account is furnished and read with boto3, so no code of ours stands on both sides.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cluster::Cluster;
use crate::controller::{CLUSTER_ID, Cloud, Controller, REGION};
use crate::inventory::Inventory;
use crate::objects::Machine;
use crate::sandbox::{Process, Sandbox, output};
use crate::tools;

const SCRIPT: &str = include_str!("../tools/moto_account.py");

pub struct Moto {
    pub cloud: Cloud,
    /// One in each zone.
    pub machines: [Machine; 3],
    _server: Process,
}

impl Moto {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        #[derive(Deserialize)]
        struct Furnished {
            cloud: Cloud,
            machines: [Machine; 3],
        }

        let sandbox = &cluster.sandbox;
        let mut command = sandbox.command(&tools::moto("moto_server")?);
        command.args(["--host=127.0.0.1", "--port=0"]).env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("MOTO_ENABLE_RECORDING", "true");
        let mut server = sandbox.spawn("moto", &mut command)?;
        let url = server.logged("Running on ").await?;
        let Furnished { cloud, machines } = script(sandbox, url.trim(), "furnish").await?;
        Ok(Self { cloud, machines, _server: server })
    }

    pub async fn inventory(&self, cluster: &Cluster) -> Result<Inventory> {
        script(&cluster.sandbox, &self.cloud.url, "inventory").await
    }

    /// The action of each call that this controller has made.
    pub async fn actions_by(
        &self,
        cluster: &Cluster,
        controller: &Controller,
    ) -> Result<Vec<String>> {
        let calls: Vec<(String, String)> =
            script(&cluster.sandbox, &self.cloud.url, "calls").await?;
        let own = calls.into_iter().filter(|(key, _)| key == controller.name());
        Ok(own.map(|(_, action)| action).collect())
    }
}

async fn script<T: DeserializeOwned>(sandbox: &Sandbox, url: &str, task: &str) -> Result<T> {
    let mut command = sandbox.command(&tools::moto("python")?);
    command
        .args(["-c", SCRIPT, task, url, REGION, CLUSTER_ID])
        .env("AWS_EC2_METADATA_DISABLED", "true");
    Ok(serde_json::from_str(&output(command).await.with_context(|| task.to_owned())?)?)
}
