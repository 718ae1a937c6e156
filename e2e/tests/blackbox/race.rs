//! A Service is deleted while a node sync waits for AWS.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::race::play;
use evenkeel_e2e::{
    Aws, Cluster, Inventory, Kind, Launch, Machine, Program, Resource, ServiceExt, patiently,
    service,
};
use evenkeel_sim::{Call, Hold, Match};
use k8s_openapi::api::core::v1::Service;
use tokio::time::timeout;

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

/// Learns a sync's calls from an undisturbed one, then plays the race twice on each of them.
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
        let calls = table.round(change, None).await?;
        let made = |action: &&str| calls.iter().any(|call| call.action == *action);
        assert!(expected.iter().all(made), "a Node {change:?} with only {calls:#?}");

        // Calls may be concurrent, so each is known by its action rather than by its position.
        for (index, call) in calls.iter().enumerate() {
            let same = Match::action(&call.action).api(call.api);
            let nth = calls[..=index].iter().filter(|call| same.matches(call)).count();
            for moment in [Moment::BeforeItApplies, Moment::AfterItApplied] {
                let round = table.round(change, Some((same.clone().nth(nth), moment))).await;
                round.with_context(|| format!("a Node {change:?}, held {moment:?}: {call}"))?;
            }
        }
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
    /// Makes the change under a new Service and deletes it, while a call is held if one is given.
    /// Returns the calls that the sync had made by then.
    async fn round(&mut self, change: Change, hold: Option<(Match, Moment)>) -> Result<Vec<Call>> {
        self.rounds += 1;
        let Self { cluster, aws, resident, .. } = &*self;
        let name = format!("round-{}", self.rounds);
        let mut before = aws.inventory();
        let service = cluster.create(&service(&name, self.kind).with_port(443)).await?;
        let service = aws.serving(cluster, &service, &[resident]).await?;

        // Made only now, so that the sync cannot know the group from an earlier listing.
        let visitor = if change == Change::Joins {
            aws.machine()?
        } else {
            let group = aws.node_group(&name)?;
            before.groups.extend(aws.inventory().groups.remove_entry(&group));
            aws.machine_in(&group)?
        };
        let leaves = change == Change::LeavesAnotherGroup;
        if leaves {
            cluster.join(&visitor).await?;
            aws.serving(cluster, &service, &[resident, &visitor]).await?;
            cluster.event(&service, "UpdatedLoadBalancer").await?;
        }

        let changed = aws.sim.call_count();
        let gate = hold.map(|(call, moment)| match moment {
            Moment::BeforeItApplies => aws.sim.hold_before(call),
            Moment::AfterItApplied => aws.sim.hold_reply(call),
        });
        if leaves { cluster.leave(&visitor).await } else { cluster.join(&visitor).await }?;
        if let Some(gate) = &gate {
            patiently("the sync makes that call", gate.reached()).await?;
        } else {
            let targets = if leaves { vec![resident] } else { vec![resident, &visitor] };
            aws.serving(cluster, &service, &targets).await?;
            aws.quiet().await?;
        }
        let sync = aws.sim.calls_matching(&Match::any().since(changed));

        self.delete_during(gate, &service, &before).await?;
        check_deletion_won(&aws.sim.calls_matching(&Match::writes().since(changed)))?;
        if !leaves {
            cluster.leave(&visitor).await?;
        }
        Ok(sync)
    }

    async fn delete_during(
        &self,
        gate: Option<Hold>,
        service: &Service,
        before: &Inventory,
    ) -> Result<()> {
        let Self { cluster, aws, .. } = self;
        cluster.delete(service).await?;
        let _overtook = timeout(HEAD_START, cluster.gone(service)).await;
        drop(gate);
        cluster.gone(service).await?;
        aws.inventory().check_restored_to(before).context("as the finalizer came off")?;
        aws.quiet().await?;
        aws.inventory().check_restored_to(before)
    }
}

/// Checks that no write built anything after the first that took something down was sent.
fn check_deletion_won(writes: &[Call]) -> Result<()> {
    let does = |call: &Call, verbs: [&str; 3]| verbs.iter().any(|it| call.action.starts_with(it));
    let builds = |call: &Call| does(call, ["Create", "Authorize", "Register"]);
    let removes = |call: &Call| does(call, ["Delete", "Revoke", "Deregister"]);
    let first = writes.iter().find(|call| removes(call)).context("nothing was deleted")?;
    let is_late = |call: &&Call| builds(call) && call.decided_at.is_none_or(|at| at > first.at);
    let late: Vec<_> = writes.iter().filter(is_late).map(Call::to_string).collect();
    ensure!(late.is_empty(), "after {first}\ncame {late:#?}");
    Ok(())
}
