//! A Service is deleted while a node sync waits for AWS.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::race::{builds, play};
use evenkeel_e2e::{
    Aws, Cluster, Kind, Launch, Machine, Program, Resource, ServiceExt, eventually, service, within,
};
use evenkeel_sim::{Call, Match};

#[tokio::test]
async fn the_go_controller_leaks() -> Result<()> {
    let cluster = Cluster::for_test().await?;

    let classic = play(&cluster, Program::Go, Kind::Classic).await?;
    let [Resource::SecurityGroup(leaked), Resource::Rule { group, allows }, own_rules @ ..] =
        &by_owner(classic.left_behind.clone())[..]
    else {
        panic!("left behind: {:#?}", classic.left_behind);
    };
    assert_eq!((&**group, &**allows), ("nodes.demo", &*format!("all from {leaked}")));
    assert_eq!(own_rules.len(), 2, "{own_rules:#?}");
    assert!(!classic.service_is_gone, "the rule should block the deletion for good");

    let network = play(&cluster, Program::Go, Kind::Network).await?;
    let [Resource::LoadBalancer(Kind::Network, _), Resource::TargetGroup(_), rules @ ..] =
        &network.left_behind[..]
    else {
        panic!("left behind: {:#?}", network.left_behind);
    };
    // One for clients, one for MTU discovery, and one for each subnet's health checks.
    assert_eq!(rules.len(), 5, "{rules:#?}");
    assert!(network.service_is_gone, "nothing should be left to point at the leak");
    Ok(())
}

/// Puts the rules of the load balancer's own group last.
fn by_owner(mut resources: Vec<Resource>) -> Vec<Resource> {
    resources.sort_by_key(|it| matches!(it, Resource::Rule { group, .. } if group != "nodes.demo"));
    resources
}

#[tokio::test]
async fn evenkeel_leaks_nothing_where_the_go_controller_does() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    for kind in Kind::BOTH {
        let ending = play(&cluster, Program::Evenkeel, kind).await?;
        assert_eq!(ending.left_behind, [], "{kind:?}");
        assert!(ending.service_is_gone, "{kind:?}");
        check_deletion_won(&[ending.meanwhile, ending.afterwards].concat())?;
    }
    Ok(())
}

#[tokio::test]
async fn a_classic_deletion_wins_whichever_call_is_held() -> Result<()> {
    let register = ["RegisterInstancesWithLoadBalancer", "DeregisterInstancesFromLoadBalancer"];
    hold_every_call(Kind::Classic, register).await
}

#[tokio::test]
async fn a_network_deletion_wins_whichever_call_is_held() -> Result<()> {
    hold_every_call(Kind::Network, ["RegisterTargets", "DeregisterTargets"]).await
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Joins,
    JoinsInAnotherGroup,
    LeavesAnotherGroup,
}

#[derive(Clone, Copy, Debug)]
enum Moment {
    BeforeItApplies,
    AfterItApplied,
}

/// Long enough for a deletion that does not wait for the sync to overtake it.
const HEAD_START: Duration = Duration::from_millis(500);

/// Holds the sync's first call, then its second, and so on until a sync ends without being held.
async fn hold_every_call(kind: Kind, [register, deregister]: [&str; 2]) -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let aws = Aws::instant(&cluster).await?;
    let resident = aws.machine()?;
    cluster.join(&resident).await?;
    let _evenkeel = Launch::evenkeel(&aws.cloud).start(&cluster).await?;
    let mut table = Table { cluster: &cluster, aws: &aws, resident, kind, rounds: 0 };

    for (change, expected) in [
        (Change::Joins, vec![register]),
        (Change::JoinsInAnotherGroup, vec![register, "AuthorizeSecurityGroupIngress"]),
        (Change::LeavesAnotherGroup, vec![deregister, "RevokeSecurityGroupIngress"]),
    ] {
        let mut held = BTreeSet::new();
        for nth in 1.. {
            let mut round = async |moment| {
                let call = table.round(change, nth, moment).await;
                call.with_context(|| format!("a Node {change:?}, call {nth} held {moment:?}"))
            };
            let Some(call) = round(Moment::BeforeItApplies).await? else { break };
            round(Moment::AfterItApplied).await?;
            held.insert(call.action);
        }
        assert!(expected.iter().all(|&it| held.contains(it)), "{change:?} held only {held:?}");
    }
    Ok(())
}

struct Table<'a> {
    cluster: &'a Cluster,
    aws: &'a Aws,
    resident: Machine,
    kind: Kind,
    rounds: usize,
}

impl Table<'_> {
    /// Plays the race on a new Service, and returns the call that was held, if there was one.
    async fn round(&mut self, change: Change, nth: usize, moment: Moment) -> Result<Option<Call>> {
        self.rounds += 1;
        let Self { cluster, aws, resident, .. } = &*self;
        let name = format!("round-{}", self.rounds);
        let visitor = match change {
            Change::Joins => aws.machine()?,
            _ => aws.machine_in(&aws.node_group(&name)?)?,
        };
        let before = aws.inventory();
        let leaves = change == Change::LeavesAnotherGroup;
        let (one, both) = (vec![resident], vec![resident, &visitor]);
        let (old_targets, new_targets) = if leaves { (both, one) } else { (one, both) };
        if leaves {
            cluster.join(&visitor).await?;
        }
        let service = cluster.create(&service(&name, self.kind).with_port(443)).await?;
        let service = aws.serving(cluster, &service, &old_targets).await?;
        cluster.event(&service, "EnsuredLoadBalancer").await?;

        let gate = match moment {
            Moment::BeforeItApplies => aws.sim.hold_before(Match::any().nth(nth)),
            Moment::AfterItApplied => aws.sim.hold_reply(Match::any().nth(nth)),
        };
        if leaves {
            cluster.leave(&visitor).await?;
        } else {
            cluster.join(&visitor).await?;
        }
        eventually(async || {
            if gate.is_reached() {
                Ok(())
            } else {
                aws.inventory().check_serves(&service, &new_targets)
            }
        })
        .await?;
        if !gate.is_reached() {
            aws.quiet().await?;
        }
        let held = if gate.is_reached() { Some(gate.reached().await) } else { None };

        let deleted = aws.sim.call_count();
        cluster.delete(&service).await?;
        let _overtook = within(HEAD_START, async || {
            ensure!(cluster.current(&service).await?.is_none());
            Ok(())
        })
        .await;
        gate.release();
        cluster.gone(&service).await?;
        aws.inventory().check_restored_to(&before).context("as the finalizer came off")?;
        aws.quiet().await?;
        aws.inventory().check_restored_to(&before)?;

        let since = held.as_ref().map_or(deleted, |call| call.seq);
        check_deletion_won(&aws.sim.calls_matching(&Match::writes().since(since)))?;
        if !leaves {
            cluster.leave(&visitor).await?;
        }
        Ok(held)
    }
}

/// Checks that no write built anything after the first that took something down was sent.
fn check_deletion_won(writes: &[Call]) -> Result<()> {
    let first = writes.iter().find(|call| !builds(call)).context("nothing was deleted")?;
    let is_late = |call: &&Call| builds(call) && call.decided_at.is_none_or(|at| at > first.at);
    let late: Vec<_> = writes.iter().filter(is_late).map(Call::to_string).collect();
    ensure!(late.is_empty(), "after {first}\ncame {late:#?}");
    Ok(())
}
