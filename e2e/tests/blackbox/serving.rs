//! The HTTPS port, the check of permissions at start, and the log.
//!
//! The cases share one cluster, which takes longer to start than they take to run.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::{Aws, Cluster, Controller, Launch, eventually, patiently};
use kube::{Client, Config};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpSocket, TcpStream};

#[tokio::test]
async fn probes_and_metrics_are_served_and_missing_permissions_are_named() -> Result<()> {
    let cluster = &Cluster::for_test().await?;
    let aws = Aws::instant(cluster).await?;
    let launch = &Launch::evenkeel(&aws.cloud).elected(Duration::from_mins(10));
    let scraper = &Account::create(cluster, "scraper").await?;
    scraper.grant(cluster, "get", "/metrics").await?;
    let nobody = &Account::create(cluster, "nobody").await?;

    let port = Port::reserve()?;
    let talkative = launch.clone().flag("--logging-format=json").flag("--v=10");
    let leader = port.given_to(&talkative).start(cluster).await?;
    let mut silent = TcpStream::connect(port.0.local_addr()?).await?;
    check_endpoints(&port, scraper, nobody, 1).await?;
    check_json_log(&leader, &[scraper, nobody])?;

    a_standby_serves_too(cluster, launch, scraper, nobody).await?;
    idle_connections_do_not_hold_up_a_probe(cluster, launch).await?;
    the_given_certificate_is_used_and_metrics_can_be_opened(cluster, launch).await?;
    essential_permissions_are_named_together(cluster, launch, nobody).await?;
    it_works_without_the_other_permissions(cluster, launch, scraper).await?;

    // A client that never began its handshake held nobody up, and is dropped.
    let read = patiently("it is dropped", silent.read(&mut [0])).await??;
    assert_eq!(read, 0);
    Ok(())
}

async fn check_endpoints(
    port: &Port,
    scraper: &Account,
    nobody: &Account,
    leads: u8,
) -> Result<()> {
    port.ready().await?;
    for path in ["/healthz", "/livez"] {
        assert_eq!(port.get(path, None).await?, (200, "ok".to_owned()));
    }
    assert_eq!(port.get("/debug/pprof", None).await?.0, 404);
    // Twice, because the second verdict is a remembered one.
    for _ in 0..2 {
        for (token, status) in [(None, 401), (Some("invented"), 401), (Some(&*nobody.token), 403)] {
            assert_eq!(port.get("/metrics", token).await?.0, status);
        }
        let (status, metrics) = port.get("/metrics", Some(&scraper.token)).await?;
        assert_eq!(status, 200);
        for expected in [
            &format!("leader_election_master_status{{name=\"cloud-controller-manager\"}} {leads}"),
            "rest_client_requests_total{code=\"201\",host=\"127.0.0.1:",
            "process_resident_memory_bytes ",
        ] {
            assert!(metrics.contains(expected), "no {expected} in\n{metrics}");
        }
    }
    Ok(())
}

fn check_json_log(evenkeel: &Controller, callers: &[&Account]) -> Result<()> {
    let log = evenkeel.log()?;
    let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let lines: Vec<Value> = lines.map(serde_json::from_str).collect::<Result<_, _>>()?;
    let started = lines.iter().find(|line| line["message"] == "starting").context("no start")?;
    assert_eq!(started["controllers"], "service");
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    for secret in callers.iter().map(|caller| &*caller.token).chain(["invented", "dummy"]) {
        assert!(!log.contains(secret), "the log has a credential");
    }
    Ok(())
}

async fn idle_connections_do_not_hold_up_a_probe(cluster: &Cluster, launch: &Launch) -> Result<()> {
    let port = Port::reserve()?;
    let _standby = port.given_to(launch).spawn(cluster)?;
    port.ready().await?;
    let mut idle = Vec::new();
    for _ in 0..300 {
        idle.push(TcpStream::connect(port.0.local_addr()?).await?);
    }
    assert_eq!(port.get("/healthz", None).await?.0, 200);
    // Had the probe waited for a free slot, this one would have timed out first.
    let unread = idle[100].try_read(&mut [0]).unwrap_err();
    assert_eq!(unread.kind(), std::io::ErrorKind::WouldBlock);
    Ok(())
}

async fn a_standby_serves_too(
    cluster: &Cluster,
    launch: &Launch,
    scraper: &Account,
    nobody: &Account,
) -> Result<()> {
    let port = Port::reserve()?;
    let mut standby = port.given_to(launch).spawn(cluster)?;
    standby.logged("waiting for the Lease").await?;
    check_endpoints(&port, scraper, nobody, 0).await
}

async fn the_given_certificate_is_used_and_metrics_can_be_opened(
    cluster: &Cluster,
    launch: &Launch,
) -> Result<()> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    cluster.sandbox.write("tls.crt", made.cert.pem())?;
    cluster.sandbox.write("tls.key", made.signing_key.serialize_pem())?;
    let launch = launch
        .clone()
        .flag("--tls-cert-file=tls.crt")
        .flag("--tls-private-key-file=tls.key")
        .flag("--tls-min-version=VersionTLS13")
        .flag("--authorization-always-allow-paths=/healthz,/metrics");
    let port = Port::reserve()?;
    let _standby = port.given_to(&launch).spawn(cluster)?;
    port.ready().await?;

    let mut config = port.config()?;
    config.root_cert = Some(vec![made.cert.der().to_vec()]);
    assert_eq!(get(config, "/metrics").await?.0, 200);
    Ok(())
}

async fn essential_permissions_are_named_together(
    cluster: &Cluster,
    launch: &Launch,
    nobody: &Account,
) -> Result<()> {
    let mut evenkeel =
        nobody.runs(launch).flag("--controllers=cloud-node-lifecycle").spawn(cluster)?;
    assert_eq!(evenkeel.exit_status().await?.code(), Some(1));
    let log = evenkeel.log()?;
    let (_, named) = log.split_once("for lack of Kubernetes permissions: ").context("no list")?;
    assert_eq!(
        named.trim(),
        "list nodes, watch nodes, patch nodes, delete nodes, create events (only for Events), \
         patch events (only for Events), get leases.coordination.k8s.io in kube-system, \
         update leases.coordination.k8s.io in kube-system, create leases.coordination.k8s.io in \
         kube-system (only for a Lease that does not exist yet)"
    );
    Ok(())
}

async fn it_works_without_the_other_permissions(
    cluster: &Cluster,
    launch: &Launch,
    scraper: &Account,
) -> Result<()> {
    let account = Account::create(cluster, "frugal").await?;
    account.grant(cluster, "list,watch", "nodes,services").await?;
    account.grant(cluster, "patch", "services/status").await?;
    let launch = account.runs(launch).flag("--leader-elect=false");
    let tokens = "create tokenreviews.authentication.k8s.io (only for /metrics)";

    let port = Port::reserve()?;
    let mut evenkeel = port.given_to(&launch).start(cluster).await?;
    let named = evenkeel.logged("carrying on without Kubernetes permissions: ").await?;
    assert!(named.contains("create events") && named.contains(tokens), "{named}");
    assert_eq!(port.get("/metrics", Some(&scraper.token)).await?.0, 503);

    let admin = cluster.admin_kubeconfig().display();
    let delegating = launch
        .flag(&format!("--authentication-kubeconfig={admin}"))
        .flag(&format!("--authorization-kubeconfig={admin}"));
    let port = Port::reserve()?;
    let evenkeel = port.given_to(&delegating).start(cluster).await?;
    assert_eq!(port.get("/metrics", Some(&scraper.token)).await?.0, 200);
    assert!(!evenkeel.log()?.contains("/metrics"));
    Ok(())
}

/// A ServiceAccount in kube-system.
pub struct Account {
    name: &'static str,
    token: String,
    pub kubeconfig: PathBuf,
}

impl Account {
    async fn create(cluster: &Cluster, name: &'static str) -> Result<Self> {
        cluster.kubectl(&["create", "serviceaccount", name, "-n", "kube-system"]).await?;
        Self::existing(cluster, name).await
    }

    pub async fn existing(cluster: &Cluster, name: &'static str) -> Result<Self> {
        let token = cluster.kubectl(&["create", "token", name, "-n", "kube-system"]).await?;
        let token = token.trim().to_owned();
        let mut config: Value = serde_json::from_slice(&fs::read(cluster.admin_kubeconfig())?)?;
        config["users"][0]["user"]["token"] = token.clone().into();
        let kubeconfig =
            cluster.sandbox.write(&format!("{name}.kubeconfig"), config.to_string())?;
        Ok(Self { name, token, kubeconfig })
    }

    /// Allows these verbs on these resources, or on one path, and waits until that is in force.
    async fn grant(&self, cluster: &Cluster, verbs: &str, objects: &str) -> Result<()> {
        let role = &format!("{}-{}", self.name, verbs.replace(',', "-"));
        let user = &format!("system:serviceaccount:kube-system:{}", self.name);
        let kind = if objects.starts_with('/') { "--non-resource-url" } else { "--resource" };
        cluster.kubectl(&["create", "clusterrole", role, "--verb", verbs, kind, objects]).await?;
        cluster
            .kubectl(&["create", "clusterrolebinding", role, "--clusterrole", role, "--user", user])
            .await?;
        let [verb, object] = [verbs, objects].map(|list| list.split(',').next().unwrap());
        let mut question = vec!["auth", "can-i", "--as", user, verb];
        match object.split_once('/') {
            Some((resource, part)) if !resource.is_empty() => {
                question.extend([resource, "--subresource", part]);
            }
            _ => question.push(object),
        }
        eventually(async || cluster.kubectl(&question).await).await.map(drop)
    }

    fn runs(&self, launch: &Launch) -> Launch {
        launch.clone().flag(&format!("--kubeconfig={}", self.kubeconfig.display()))
    }
}

/// A loopback port, held without listening so that only Evenkeel can share it.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseport(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self(socket))
    }

    pub fn flags(&self) -> [String; 3] {
        let port = format!("--secure-port={}", self.0.local_addr().unwrap().port());
        [port, "--bind-address=127.0.0.1".to_owned(), "--permit-port-sharing".to_owned()]
    }

    fn given_to(&self, launch: &Launch) -> Launch {
        self.flags().iter().fold(launch.clone(), |launch, flag| launch.flag(flag))
    }

    pub async fn ready(&self) -> Result<()> {
        eventually(async || {
            let (status, body) = self.get("/readyz", None).await?;
            ensure!(status == 200, "/readyz gives {status}: {body}");
            Ok(())
        })
        .await
    }

    fn config(&self) -> Result<Config> {
        let mut config = Config::new(format!("https://{}", self.0.local_addr()?).parse()?);
        config.default_retry = false;
        Ok(config)
    }

    /// Trusts any certificate, as the kubelet's probes do.
    async fn get(&self, path: &str, token: Option<&str>) -> Result<(u16, String)> {
        let mut config = self.config()?;
        config.accept_invalid_certs = true;
        config.auth_info.token = token.map(Into::into);
        get(config, path).await
    }
}

async fn get(config: Config, path: &str) -> Result<(u16, String)> {
    let request = http::Request::get(path).body(Vec::new().into())?;
    let (head, body) = Client::try_from(config)?.send(request).await?.into_parts();
    Ok((head.status.as_u16(), String::from_utf8(body.collect_bytes().await?.into())?))
}
