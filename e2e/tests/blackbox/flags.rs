//! The command lines that installers give the Go controller, unchanged.
//!
//! Each gets only a kubeconfig and a loopback port besides, in place of what a pod would have.

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::{Aws, Cluster, Kind, Machine, eventually, service, tools};
use evenkeel_sim::Match;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::PostParams;
use rustix::process::Signal;
use serde_json::json;

use crate::serving::{Account, Port};

const UNINITIALISED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const OPENSHIFT: &str = "openshift-cloud-controller-manager";
const WITHOUT_ROUTES: &str = "service,cloud-node,cloud-node-lifecycle";

struct Installer {
    name: &'static str,
    line: &'static str,
    controllers: &'static str,
    lease_namespace: &'static str,
    /// The ends of the log lines about flags.
    remarks: &'static [&'static str],
}

const INSTALLERS: [Installer; 7] = [
    Installer {
        name: "helm",
        line: "--v=2 --cloud-provider=aws",
        controllers: WITHOUT_ROUTES,
        lease_namespace: "kube-system",
        remarks: &["and --configure-cloud-routes=false if not"],
    },
    Installer {
        name: "rke2",
        line: "--configure-cloud-routes=false --v=2 --cloud-provider=aws",
        controllers: WITHOUT_ROUTES,
        lease_namespace: "kube-system",
        remarks: &[],
    },
    Installer {
        name: "cluster-api",
        line: "--v=2 --cloud-provider=aws --use-service-account-credentials=true \
               --configure-cloud-routes=false",
        controllers: WITHOUT_ROUTES,
        lease_namespace: "kube-system",
        remarks: &["no effect: --use-service-account-credentials"],
    },
    Installer {
        name: "openshift",
        line: "--cloud-provider=aws --cloud-config=cloud.config --configure-cloud-routes=false \
               --use-service-account-credentials=true --leader-elect=true \
               --leader-elect-lease-duration=137s --leader-elect-renew-deadline=107s \
               --leader-elect-retry-period=26s \
               --leader-elect-resource-namespace=openshift-cloud-controller-manager -v=2",
        controllers: WITHOUT_ROUTES,
        lease_namespace: OPENSHIFT,
        remarks: &["no effect: --use-service-account-credentials"],
    },
    Installer {
        name: "hosted-openshift",
        line: "--cloud-provider=aws --use-service-account-credentials=false \
               --kubeconfig=cloud-controller-manager.kubeconfig \
               --authentication-kubeconfig=cloud-controller-manager.kubeconfig \
               --authorization-kubeconfig=cloud-controller-manager.kubeconfig \
               --cloud-config=cloud.config --configure-cloud-routes=false --leader-elect=true \
               --leader-elect-lease-duration=137s --leader-elect-renew-deadline=107s \
               --leader-elect-retry-period=26s \
               --leader-elect-resource-namespace=openshift-cloud-controller-manager",
        controllers: WITHOUT_ROUTES,
        lease_namespace: OPENSHIFT,
        remarks: &["no effect: --use-service-account-credentials"],
    },
    Installer {
        name: "kops",
        line: "--allocate-node-cidrs=true --cluster-cidr=100.96.0.0/11 --cluster-name=demo \
               --configure-cloud-routes=true --leader-elect=true --v=2 --cloud-provider=aws \
               --use-service-account-credentials=true --cloud-config=cloud.config",
        controllers: "service,cloud-node,cloud-node-lifecycle,route",
        lease_namespace: "kube-system",
        remarks: &["no effect: --use-service-account-credentials, --allocate-node-cidrs"],
    },
    Installer {
        name: "helm-with-tagging",
        line: "--v=2 --cloud-provider=aws --controllers=*,-node-route-controller,tagging \
               --tags=team=web,stage=test --resources=instance --kubeconfig= --cloud-config= \
               --cluster-cidr=100.96.0.0/11,fd00::/56 --node-monitor-period=1.5s",
        controllers: "service,cloud-node,cloud-node-lifecycle,tagging",
        lease_namespace: "kube-system",
        remarks: &[],
    },
];

#[tokio::test]
async fn every_installers_command_line_initialises_a_node_and_serves_a_service() -> Result<()> {
    let cluster = &Cluster::for_test().await?;
    let aws = &Aws::instant(cluster).await?;
    let account = Account::existing(cluster, "cloud-controller-manager").await?;
    cluster.kubectl(&["create", "namespace", OPENSHIFT]).await?;
    let table = &aws.account.private_route_table;
    cluster.sandbox.write("cloud.config", format!("[Global]\nRouteTableID = {table}\n"))?;

    let mut machines = Vec::new();
    for (number, installer) in INSTALLERS.iter().enumerate() {
        let machine = aws.machine()?;
        aws.sim.serve_metadata_of(&machine.id);
        let pod_range = format!("100.96.{number}.0/24");
        register(cluster, &machine, &pod_range).await?;
        let wanted = cluster.create(&service(installer.name, Kind::Classic)).await?;

        let port = Port::reserve()?;
        let mut command = cluster.sandbox.command(&tools::evenkeel()?);
        command
            .args(installer.line.split_whitespace())
            .args(port.flags())
            .env("KUBECONFIG", &account.kubeconfig)
            .env("AWS_ACCESS_KEY_ID", installer.name)
            .env("AWS_SECRET_ACCESS_KEY", "dummy")
            .env("AWS_ENDPOINT_URL", &aws.cloud.url)
            .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &aws.cloud.url);
        let mut evenkeel = cluster.sandbox.spawn(installer.name, &mut command)?;

        evenkeel.while_alive(async |_| check_initialised(cluster, &machine).await).await?;
        machines.push(machine);
        aws.serving(cluster, &wanted, &machines.iter().collect::<Vec<_>>()).await?;
        port.ready().await?;
        assert!(holder(cluster, installer).await?.contains('_'));
        for (controller, call) in [
            ("route", Match::action("CreateRoute").param(&pod_range)),
            ("tagging", Match::action("CreateTags").param("stage")),
        ] {
            let call = call.caller(installer.name);
            if installer.controllers.contains(controller) {
                eventually(async || aws.sim.calls_matching(&call).pop().context(controller))
                    .await?;
            } else {
                aws.check_no_calls(&call)?;
            }
        }

        evenkeel.signal(Signal::TERM)?;
        assert!(evenkeel.exit_status().await?.success());
        assert_eq!(holder(cluster, installer).await?, "");
        check_log(&evenkeel.log()?, installer);
    }
    Ok(())
}

/// Adds a Node as a kubelet with an external cloud provider does.
async fn register(cluster: &Cluster, machine: &Machine, pod_range: &str) -> Result<()> {
    let node: Node = serde_json::from_value(json!({
        "metadata": {"name": machine.id},
        "spec": {
            "podCIDRs": [pod_range],
            "taints": [{"key": UNINITIALISED, "value": "true", "effect": "NoSchedule"}],
        },
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }))?;
    Api::all(cluster.client()).create(&PostParams::default(), &node).await?;
    Ok(())
}

async fn check_initialised(cluster: &Cluster, Machine { id, zone }: &Machine) -> Result<()> {
    let spec = Api::<Node>::all(cluster.client()).get(id).await?.spec.unwrap();
    ensure!(spec.provider_id == Some(format!("aws:///{zone}/{id}")));
    ensure!(spec.taints.iter().flatten().all(|taint| taint.key != UNINITIALISED));
    Ok(())
}

async fn holder(cluster: &Cluster, installer: &Installer) -> Result<String> {
    let leases = Api::<Lease>::namespaced(cluster.client(), installer.lease_namespace);
    Ok(leases.get("cloud-controller-manager").await?.spec.unwrap().holder_identity.unwrap())
}

fn check_log(log: &str, installer: &Installer) {
    assert!(log.contains(&format!("controllers=\"{}\"", installer.controllers)), "{log}");
    assert!(!log.contains("permissions"), "{log}");
    let remarks: Vec<_> = log.lines().filter(|line| line.contains(" --")).collect();
    assert_eq!(remarks.len(), installer.remarks.len(), "{log}");
    assert!(remarks.iter().zip(installer.remarks).all(|(line, end)| line.ends_with(end)), "{log}");
}
