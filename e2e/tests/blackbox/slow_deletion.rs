//! A deletion that has to wait holds up no one else.

use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_e2e::{Aws, Cluster, FINALIZER, Kind, Launch, eventually, service};
use evenkeel_sim::{Match, Outcome};
use kube::ResourceExt;
use serde_json::json;

use crate::{create_both_kinds, delete_all};

#[tokio::test]
async fn others_are_served_while_one_deletion_waits_on_an_interface() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let aws = Aws::instant(&cluster).await?;
    let (first, second) = (aws.machine()?, aws.machine()?);
    let before = aws.inventory();
    cluster.join(&first).await?;
    let _evenkeel = Launch::evenkeel(&aws.cloud).start(&cluster).await?;

    let stuck = cluster.create(&service("stuck", Kind::Classic)).await?;
    let stuck = aws.serving(&cluster, &stuck, &[&first]).await?;
    let group = aws.inventory().load_balancer(&stuck)?.groups.first().unwrap().clone();
    let attempts = || aws.sim.calls_matching(&Match::action("DeleteSecurityGroup").param(&group));
    aws.sim.set_linger(Duration::from_mins(10));
    cluster.delete(&stuck).await?;
    eventually(async || {
        let refused = Outcome::Error("DependencyViolation".to_owned());
        ensure!(attempts().iter().any(|call| call.outcome == refused), "the group is in use");
        Ok(())
    })
    .await?;
    aws.sim.set_linger(Duration::ZERO);

    let others = create_both_kinds(&cluster, "other").await?;
    for other in &others {
        aws.serving(&cluster, other, &[&first]).await?;
        cluster.edit(other, json!({"spec": {"ports": [{"port": 8080}]}})).await?;
        aws.serving(&cluster, other, &[&first]).await?;
    }
    cluster.join(&second).await?;
    for other in &others {
        aws.serving(&cluster, other, &[&first, &second]).await?;
    }
    delete_all(&cluster, &others).await?;

    let waiting = cluster.current(&stuck).await?.expect("its group still exists");
    assert_eq!(waiting.finalizers(), [FINALIZER]);
    let attempts = attempts();
    let seconds = aws.sim.elapsed().saturating_sub(attempts[0].at).as_secs();
    // A Node event may add an attempt or two, but polling takes seconds, not milliseconds.
    assert!(attempts.len() as u64 <= seconds + 3, "{} attempts in {seconds} s", attempts.len());

    aws.sim.end_lingering();
    cluster.gone(&stuck).await?;
    aws.inventory().check_restored_to(&before)
}
