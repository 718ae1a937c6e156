//! Registering and deregistering.

use std::collections::BTreeSet;

use super::{Plan, Pool, Reached, Step, TargetsStep};
use crate::model::{Kind, Resources, Target};
use crate::targets::Targets;

/// Larger calls are reported to fail at times.
const BATCH: usize = 100;

#[derive(Default)]
pub(super) struct Synced {
    pub registered: Reached,
    pub deregistered: Reached,
}

fn stays(target: &Target, targets: &Targets) -> bool {
    targets.keeps(&target.instance) && (target.port_override.is_none() || targets.wanted.is_empty())
}

/// Neither direction waits for the other to succeed. Departures go first, which frees room when
/// the pool is full, unless that would leave it empty: then the new targets, and the rules that
/// admit traffic to them, come first.
pub(super) fn sync(
    plan: &mut Plan,
    pool: &Pool,
    current: &BTreeSet<Target>,
    targets: &Targets,
    exists: &Reached,
) -> Synced {
    let nodes_open = plan.nodes_open();
    let departing: Vec<_> =
        current.iter().filter(|target| !stays(target, targets)).cloned().collect();
    let arriving: Vec<_> = targets
        .wanted
        .iter()
        .map(Target::from)
        .filter(|target| !current.contains(target))
        .collect();
    let mut add =
        |step: fn(Vec<Target>) -> TargetsStep, targets: &[Target], after: &Reached| -> Reached {
            let steps = targets
                .chunks(BATCH)
                .map(|batch| Step::Targets(pool.clone(), step(batch.to_vec())));
            steps.flat_map(|step| plan.add_after(step, &[exists], &[after])).collect()
        };
    if departing.len() < current.len() {
        let deregistered = add(TargetsStep::Deregister, &departing, &Reached::new());
        Synced { registered: add(TargetsStep::Register, &arriving, &deregistered), deregistered }
    } else {
        let registered = add(TargetsStep::Register, &arriving, &Reached::new());
        Synced {
            deregistered: add(
                TargetsStep::Deregister,
                &departing,
                &[&*registered, &nodes_open].concat(),
            ),
            registered,
        }
    }
}

/// Syncs every pool that takes traffic now.
pub(super) fn sync_live(plan: &mut Plan, resources: &Resources, targets: &Targets, kind: Kind) {
    match (kind, &resources.classic) {
        (Kind::Classic, Some(classic)) => {
            drop(sync(plan, &Pool::Classic, &classic.targets, targets, &Reached::new()));
        }
        (Kind::Classic, None) => {}
        (Kind::Network, _) => {
            for (name, group) in resources.attached_target_groups() {
                sync(
                    plan,
                    &Pool::TargetGroup(name.clone()),
                    &group.targets,
                    targets,
                    &Reached::new(),
                );
            }
        }
    }
}

pub(super) fn any_departing(resources: &Resources, targets: &Targets) -> bool {
    let classic = resources.classic.iter().map(|classic| &classic.targets);
    let mut registered =
        classic.chain(resources.target_groups.values().map(|group| &group.targets)).flatten();
    registered.any(|target| !stays(target, targets))
}
