//! Swapping the Go controller for Evenkeel, and back, over the whole corpus.

use std::collections::BTreeSet;

use anyhow::Result;
use evenkeel_e2e::{Aws, Cluster, Controller, Launch, Program, ServiceExt};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use crate::corpus::{Furnished, served};
use crate::facts::{Allowed, assert_only, differences, facts};
use crate::{api_writes, assert_within_its_role, delete_all};

/// Every file but `newer`, whose annotations release 1.25 does not know.
const CORPUS: &[&str] = &["classic", "network", "ingress", "misread", "foreign"];

/// `-` is what only the Go controller builds, `+` what only Evenkeel builds.
const DIFFERENT_RESULTS: &[Allowed] = &[];

/// `-` is what the Go controller removes from Evenkeel's work, `+` what it adds.
const ROLLBACK_CHANGES: &[Allowed] = &[];

/// The Services that Evenkeel reports on taking over, each with a word that the report must have.
const REAL_PROBLEMS: &[(&str, &str)] = &[];

#[tokio::test]
async fn the_go_controller_builds_and_removes_the_corpus() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let (aws, services) = set_up(&cluster).await?;
    let before = aws.inventory();
    let _go = build(&cluster, &aws, &services, Program::Go).await?;
    assert_eq!(aws.inventory().load_balancers.len(), served(&services).count());
    assert!(served(&services).count() >= 40);
    delete_all(&cluster, &services).await?;
    aws.inventory().check_restored_to(&before)
}

#[tokio::test]
async fn both_controllers_build_the_same() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let (theirs, services) = set_up(&cluster).await?;
    drop(build(&cluster, &theirs, &services, Program::Go).await?);

    // The same Services again, so that UIDs and nodePorts, and with them all names, are equal.
    for service in &services {
        cluster.reset(service).await?;
    }
    let ours = Furnished::start(&cluster).await?.aws;
    let before = ours.inventory();
    let evenkeel = build(&cluster, &ours, &services, Program::Evenkeel).await?;
    let found = differences(&facts(&theirs, &services), &facts(&ours, &services));
    assert_only(&found, DIFFERENT_RESULTS);

    delete_all(&cluster, &services).await?;
    assert_within_its_role(&cluster, &evenkeel);
    ours.inventory().check_restored_to(&before)
}

#[tokio::test]
async fn taking_over_writes_nothing_but_real_problems() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let (aws, services) = set_up(&cluster).await?;
    let before = aws.inventory();
    drop(build(&cluster, &aws, &services, Program::Go).await?);
    let as_left = current(&cluster, &services).await?;

    let evenkeel = build(&cluster, &aws, &services, Program::Evenkeel).await?;
    aws.check_no_calls(&evenkeel.writes())?;

    let mut reported = BTreeSet::new();
    for (old, mut new) in as_left.into_iter().zip(current(&cluster, &services).await?) {
        let name = new.name_any();
        if let Some(problem) = new.degraded().cloned() {
            let listed = REAL_PROBLEMS.iter().find(|(it, _)| *it == name);
            let is_real = listed.is_some_and(|(_, word)| problem.message.contains(word));
            assert!(is_real, "{name}: {}", problem.message);
            let conditions = &mut new.status.as_mut().unwrap().conditions;
            assert_eq!(conditions.take(), Some(vec![problem]), "{name}");
            reported.insert(name.clone());
        }
        assert_eq!(essence(new), essence(old), "{name}");
    }
    assert_eq!(reported, REAL_PROBLEMS.iter().map(|(name, _)| (*name).to_owned()).collect());
    let writes = api_writes(&cluster, &evenkeel)?.into_iter().map(|write| write.object_ref);
    let written = writes.filter(|it| it.resource == "services").map(|it| it.name);
    assert_eq!(written.collect::<BTreeSet<_>>(), reported);

    delete_all(&cluster, &services).await?;
    assert_within_its_role(&cluster, &evenkeel);
    aws.inventory().check_restored_to(&before)
}

#[tokio::test]
async fn the_go_controller_takes_back_what_evenkeel_built() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let (aws, services) = set_up(&cluster).await?;
    let before = aws.inventory();
    drop(build(&cluster, &aws, &services, Program::Evenkeel).await?);
    let (built, as_left) = (facts(&aws, &services), current(&cluster, &services).await?);

    let go = build(&cluster, &aws, &services, Program::Go).await?;
    assert_only(&differences(&built, &facts(&aws, &services)), ROLLBACK_CHANGES);

    // Deleting something and making it again would not show above.
    let mut calls = aws.sim.calls_matching(&go.writes());
    calls.retain(|call| call.action.starts_with("Create") || call.action.starts_with("Delete"));
    for (old, new) in as_left.iter().zip(current(&cluster, &services).await?) {
        assert_eq!(new.hostname(), old.hostname());
        if old.name_any() == "misread-ssl-ports" {
            assert!(old.degraded().is_some(), "no warning that a rollback would change it");
            calls.retain(|call| !call.mentions(&old.load_balancer_name()));
        }
    }
    assert!(calls.is_empty(), "{calls:#?}");

    delete_all(&cluster, &services).await?;
    aws.inventory().check_restored_to(&before)
}

async fn set_up(cluster: &Cluster) -> Result<(Aws, Vec<Service>)> {
    let furnished = Furnished::start(cluster).await?;
    furnished.add_nodes(cluster).await?;
    let services = furnished.create(cluster, CORPUS).await?;
    Ok((furnished.aws, services))
}

/// Starts a controller, and waits until it has been through every Service.
async fn build(
    cluster: &Cluster,
    aws: &Aws,
    services: &[Service],
    program: Program,
) -> Result<Controller> {
    cluster.clear_events().await?;
    let mut controller = Launch::new(program, &aws.cloud).start(cluster).await?;
    if program == Program::Evenkeel {
        controller.checked_all_services().await?;
    }
    for service in served(services) {
        if program == Program::Go {
            cluster.event(service, "EnsuredLoadBalancer").await?;
        }
        cluster.served(service).await?;
    }
    aws.quiet().await?;
    Ok(controller)
}

async fn current(cluster: &Cluster, services: &[Service]) -> Result<Vec<Service>> {
    let mut now = Vec::new();
    for service in services {
        now.push(cluster.current(service).await?.expect("no one deleted it"));
    }
    Ok(now)
}

/// The Service without the API server's own bookkeeping.
fn essence(mut service: Service) -> Service {
    service.metadata.resource_version = None;
    service.metadata.managed_fields = None;
    service
}
