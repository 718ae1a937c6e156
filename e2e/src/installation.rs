//! Installing `manifests/` on the API server, and standing in for the kubelet.
//!
//! A replica is the binary with the stored Deployment's arguments and a token of its
//! ServiceAccount. Only what a container would isolate is changed: the address it listens on, and
//! where its files are.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Container, PodSpec, ServiceAccount};
use kube::{Api, Client, Config, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::controller::{Cloud, Controller, Program, name_of};
use crate::sandbox::output;
use crate::tools;
use crate::wait::eventually;

const NAME: &str = "evenkeel";
const NAMESPACE: &str = "kube-system";

pub struct Installation {
    pub container: Container,
    args: Vec<String>,
    kubeconfig: PathBuf,
    uid: String,
}

impl Installation {
    /// Applies a folder of `manifests/kustomize`.
    pub async fn kustomize(cluster: &Cluster, mode: &str) -> Result<Self> {
        let folder = tools::in_repository("manifests/kustomize").join(mode);
        cluster.kubectl(&["apply", &format!("--kustomize={}", folder.display())]).await?;
        Self::read(cluster).await
    }

    pub async fn helm(cluster: &Cluster, values: &Value) -> Result<Self> {
        let mut command = cluster.sandbox.command(&tools::helm()?);
        command
            .env("KUBECONFIG", cluster.admin_kubeconfig())
            .args(["install", NAME, "--namespace", NAMESPACE, "--values"])
            .arg(cluster.sandbox.write("values.json", values.to_string())?)
            .arg(tools::in_repository("manifests/chart"));
        output(command).await?;
        Self::read(cluster).await
    }

    async fn read(cluster: &Cluster) -> Result<Self> {
        let deployment: Deployment = Api::namespaced(cluster.client(), NAMESPACE).get(NAME).await?;
        let pod = deployment.spec.and_then(|spec| spec.template.spec).context("no pod template")?;
        let container = pod.containers.first().context("no container")?.clone();
        let args = mount_files(cluster, &pod, &container).await?;

        let name = pod.service_account_name.context("no ServiceAccount")?;
        let account: ServiceAccount =
            Api::namespaced(cluster.client(), NAMESPACE).get(&name).await?;
        let token = cluster.kubectl(&["create", "token", &name, "-n", NAMESPACE]).await?;
        let kubeconfig = cluster.kubeconfig_with(&name, token.trim())?;

        // The authoriser learns of each binding a moment after it is stored.
        let user = format!("--as=system:serviceaccount:{NAMESPACE}:{name}");
        for [verb, resource] in [["list", "services"], ["create", "leases"]] {
            let question = ["auth", "can-i", verb, resource, "-n", NAMESPACE, &user];
            eventually(async || cluster.kubectl(&question).await).await?;
        }
        Ok(Self { container, args, kubeconfig, uid: account.uid().context("no UID")? })
    }

    /// Starts a replica without waiting. Replicas share one Kubernetes identity.
    pub fn spawn(&self, cluster: &Cluster, cloud: &Cloud) -> Result<Replica> {
        let name = format!("replica-{}", cluster.issue_identity()?.0);
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut command = cluster.sandbox.command(&tools::evenkeel()?);
        command
            .args(self.args.iter().filter(|arg| name_of(arg) != "--secure-port"))
            .args(["--bind-address=127.0.0.1", &format!("--secure-port={port}")])
            .arg(format!("--kubeconfig={}", self.kubeconfig.display()));
        cloud.confine(&mut command, Program::Evenkeel, &name);
        let process = cluster.sandbox.spawn(&name, &mut command)?;
        let controller = Controller { process, program: Program::Evenkeel, uid: self.uid.clone() };
        Ok(Replica { controller, port })
    }
}

/// Writes out the files that the container mounts, and returns arguments that name the copies.
async fn mount_files(
    cluster: &Cluster,
    pod: &PodSpec,
    container: &Container,
) -> Result<Vec<String>> {
    let mut args = container.args.clone().unwrap_or_default();
    for mount in container.volume_mounts.iter().flatten() {
        let volume = pod.volumes.iter().flatten().find(|volume| volume.name == mount.name);
        let source = volume.and_then(|it| it.config_map.as_ref()).context("not a ConfigMap")?;
        let map: ConfigMap = Api::namespaced(cluster.client(), NAMESPACE).get(&source.name).await?;
        for (file, content) in map.data.unwrap_or_default() {
            let copy = cluster.sandbox.write(&file, content)?.display().to_string();
            for arg in &mut args {
                *arg = arg.replace(&format!("{}/{file}", mount.mount_path), &copy);
            }
        }
    }
    Ok(args)
}

pub struct Replica {
    pub controller: Controller,
    port: u16,
}

impl Replica {
    /// The body of a successful reply from its HTTPS port.
    pub async fn get(&self, path: &str, token: Option<&str>) -> Result<String> {
        let mut config = Config::new(format!("https://127.0.0.1:{}", self.port).parse()?);
        config.accept_invalid_certs = true;
        config.auth_info.token = token.map(Into::into);
        let request = http::Request::get(path).body(Vec::new())?;
        Client::try_from(config)?.request_text(request).await.with_context(|| format!("GET {path}"))
    }
}

/// What these statements of `manifests/iam-policy.json` allow, chosen by their `Sid`.
pub fn iam_actions(sids: &[&str]) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Policy {
        statement: Vec<Statement>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Statement {
        sid: String,
        effect: String,
        action: Vec<String>,
    }

    let text = fs::read_to_string(tools::in_repository("manifests/iam-policy.json"))?;
    let mut statements = serde_json::from_str::<Policy>(&text)?.statement;
    statements.retain(|it| it.effect == "Allow" && sids.contains(&it.sid.as_str()));
    ensure!(statements.len() == sids.len(), "the policy lacks one of {sids:?}");
    Ok(statements.into_iter().flat_map(|statement| statement.action).collect())
}
