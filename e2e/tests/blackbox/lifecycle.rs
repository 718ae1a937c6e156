//! Create, follow Nodes, restart and delete: both kinds, under both traffic policies.

use std::time::Duration;

use anyhow::Result;
use evenkeel_e2e::{
    Aws, Cluster, Controller, FINALIZER, Inventory, Kind, Launch, Machine, Moto, Program,
    ServiceExt, eventually, service,
};
use evenkeel_sim::Settings;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use crate::{api_writes, assert_within_its_role, create_all, delete_all};

#[tokio::test]
async fn services_live_and_die_on_the_realistic_simulator() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let aws = Aws::start(&cluster, Settings::default()).await?;
    // Realistic lingering would add up to 90 idle seconds. `slow_deletion` covers it.
    aws.sim.set_linger(Duration::from_secs(3));
    let machines = [aws.machine()?, aws.machine()?, aws.machine()?];
    let account = async || Ok(aws.inventory());
    let launch = Launch::evenkeel(&aws.cloud).paced();

    let first = launch.start(&cluster).await?;
    let life = Life::begin(&cluster, &machines, account).await?;
    life.replace_a_node().await?;
    aws.quiet().await?;
    let second = restart(&cluster, first, &launch).await?;
    aws.quiet().await?;
    aws.check_no_calls(&second.writes())?;
    assert!(!aws.sim.calls_matching(&second.calls()).is_empty(), "it never looked at AWS");
    life.end().await?;

    assert_within_its_role(&cluster, &second);
    assert_eq!(aws.sim.metadata_requests(), 0);
    Ok(())
}

#[tokio::test]
async fn services_live_and_die_on_moto() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let moto = Moto::start(&cluster).await?;
    let account = async || moto.inventory(&cluster).await;
    let launch = Launch::evenkeel(&moto.cloud);

    let first = launch.start(&cluster).await?;
    let life = Life::begin(&cluster, &moto.machines, account).await?;
    life.replace_a_node().await?;
    let second = restart(&cluster, first, &launch).await?;
    let actions = moto.actions_by(&cluster, &second).await?;
    assert!(!actions.is_empty(), "it never looked at AWS");
    assert!(actions.iter().all(|action| action.starts_with("Describe")), "{actions:?}");
    life.end().await
}

/// Shows that the simulator, and what these tests ask for, are not merely our own opinion.
#[tokio::test]
async fn the_go_controller_passes_the_same_checks_on_the_simulator() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let aws = Aws::instant(&cluster).await?;
    let machines = [aws.machine()?, aws.machine()?, aws.machine()?];

    let _go = Launch::new(Program::Go, &aws.cloud).start(&cluster).await?;
    let life = Life::begin(&cluster, &machines, async || Ok(aws.inventory())).await?;
    life.replace_a_node().await?;
    // A deletion that overlaps a node sync is its race.
    aws.quiet().await?;
    life.end().await
}

/// Replaces the controller, and checks that the new one writes nothing to Kubernetes.
async fn restart(cluster: &Cluster, old: Controller, launch: &Launch) -> Result<Controller> {
    assert_within_its_role(cluster, &old);
    drop(old);
    let mut new = launch.start(cluster).await?;
    new.checked_all_services().await?;
    let writes = api_writes(cluster, &new)?;
    assert!(writes.is_empty(), "after a restart: {writes:#?}");
    Ok(new)
}

/// Four Services, with the checks that hold for any controller on any account.
struct Life<'a, A> {
    cluster: &'a Cluster,
    machines: &'a [Machine; 3],
    account: A,
    before: Inventory,
    services: Vec<Service>,
}

impl<'a, A: AsyncFn() -> Result<Inventory>> Life<'a, A> {
    async fn begin(cluster: &'a Cluster, machines: &'a [Machine; 3], account: A) -> Result<Self> {
        let before = account().await?;
        let [first, second, _] = machines;
        cluster.join(first).await?;
        cluster.join(second).await?;

        let wanted = Kind::BOTH.map(|kind| {
            let named = |policy| service(&format!("{}-{policy}", kind.name()), kind);
            let local = named("local").with_local_traffic().with_source_range("192.0.2.0/24");
            [named("cluster").with_port(443), local]
        });
        let mut services = Vec::new();
        for service in create_all(cluster, wanted.as_flattened()).await? {
            let service = cluster.served(&service).await?;
            assert_eq!(service.finalizers(), [FINALIZER]);
            services.push(service);
        }
        let life = Self { cluster, machines, account, before, services };
        life.expect_targets(&[first, second]).await?;
        life.expect_events(&["EnsuringLoadBalancer", "EnsuredLoadBalancer"]).await?;
        Ok(life)
    }

    async fn replace_a_node(&self) -> Result<()> {
        let [first, second, third] = self.machines;
        self.cluster.join(third).await?;
        self.expect_targets(&[first, second, third]).await?;
        self.cluster.leave(first).await?;
        self.expect_targets(&[second, third]).await?;
        self.expect_events(&["UpdatedLoadBalancer"]).await?;

        for service in &self.services {
            eventually(async || {
                let now = self.cluster.served(service).await?;
                anyhow::ensure!(now.degraded().is_none(), "no problem: {:?}", now.degraded());
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn end(self) -> Result<()> {
        delete_all(self.cluster, &self.services).await?;
        // No waiting here: the finalizer may come off only after the last resource has gone.
        (self.account)().await?.check_restored_to(&self.before)?;
        self.expect_events(&["DeletingLoadBalancer", "DeletedLoadBalancer"]).await
    }

    async fn expect_targets(&self, machines: &[&Machine]) -> Result<()> {
        eventually(async || {
            let inventory = (self.account)().await?;
            self.services.iter().try_for_each(|service| inventory.check_serves(service, machines))
        })
        .await
    }

    async fn expect_events(&self, reasons: &[&str]) -> Result<()> {
        for service in &self.services {
            for reason in reasons {
                let event = self.cluster.event(service, reason).await?;
                assert_eq!(event.type_.as_deref(), Some("Normal"));
                assert_eq!(event.source.unwrap().component.unwrap(), "service-controller");
            }
        }
        Ok(())
    }
}
