//! The race between a node sync and a deletion, played the same way on either controller.
//!
//! A Node joins, one AWS reply to the resulting sync is held back, and the Service is deleted
//! meanwhile. The deleted load balancer's interfaces linger until the sync has had its say.

use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_sim::{Api, Call, Match, Outcome};

use crate::wait::{PATIENCE, eventually, patiently, within};
use crate::{Aws, Cluster, Kind, Launch, Program, Resource, service};

/// Far longer than Evenkeel would take to start a deletion, if it were going to.
const DELAY: Duration = Duration::from_secs(3);

/// What a controller made of the race.
pub struct Ending {
    /// The call whose reply was held.
    pub held: Call,
    /// The writes made while it was held, and those made afterwards.
    pub meanwhile: Vec<Call>,
    pub afterwards: Vec<Call>,
    pub left_behind: Vec<Resource>,
    pub service_is_gone: bool,
}

/// Plays on an account of its own, and leaves the cluster without Nodes or Services.
pub async fn play(cluster: &Cluster, program: Program, kind: Kind) -> Result<Ending> {
    let aws = Aws::instant(cluster).await?;
    let (first, second) = (aws.machine()?, aws.machine()?);
    let before = aws.inventory();
    cluster.join(&first).await?;
    let controller = Launch::new(program, &aws.cloud).start(cluster).await?;
    let service = cluster.create(&service("web", kind)).await?;
    aws.serving(cluster, &service, &[&first]).await?;
    aws.quiet().await?;

    aws.sim.set_linger(Duration::from_mins(10));
    let gate = aws.sim.hold_reply(match kind {
        Kind::Classic => Match::action("RegisterInstancesWithLoadBalancer"),
        Kind::Network => Match::any().api(Api::ElbV2),
    });
    cluster.join(&second).await?;
    let held = patiently("the node sync calls AWS", gate.reached()).await?;
    cluster.delete(&service).await?;

    // The deletion can get no further once the Service is gone, or its group is found in use.
    let deletion_stopped = async |since| {
        let attempts = aws.sim.calls_matching(&Match::action("DeleteSecurityGroup").since(since));
        let refused = attempts.iter().any(|call| matches!(call.outcome, Outcome::Error(_)));
        ensure!(refused || cluster.current(&service).await?.is_none(), "the deletion has stopped");
        Ok(())
    };
    // The Go controller needs less than `DELAY` too, but a busy machine must not change the story.
    let delay = if program == Program::Go { PATIENCE } else { DELAY };
    let _overtook = within(delay, async || deletion_stopped(0).await).await;

    let released = aws.sim.call_count();
    gate.release();
    if program == Program::Go {
        cluster.event(&service, "UpdatedLoadBalancer").await?;
    }
    eventually(async || deletion_stopped(0).await).await?;
    aws.sim.end_lingering();
    let unblocked = aws.sim.call_count();
    eventually(async || deletion_stopped(unblocked).await).await?;
    aws.quiet().await?;
    drop(controller);

    let writes = aws.sim.calls_matching(&Match::writes().since(held.seq + 1));
    let (meanwhile, afterwards) = writes.into_iter().partition(|call| call.seq < released);
    let service_is_gone = cluster.current(&service).await?.is_none();
    if !service_is_gone {
        cluster.reset(&service).await?;
        cluster.gone(&service).await?;
    }
    cluster.leave(&first).await?;
    cluster.leave(&second).await?;
    let left_behind = aws.inventory().added_since(&before);
    Ok(Ending { held, meanwhile, afterwards, left_behind, service_is_gone })
}
