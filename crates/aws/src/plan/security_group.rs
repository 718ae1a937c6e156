//! The load balancer's own security groups. One that the user supplies is attached and nothing else.

use std::collections::BTreeSet;

use evenkeel_core::provider::{Problem, Reason};

use super::claims::traffic;
use super::converge::Planner;
use super::{Extent, FrameStep, GroupStep, Reached, Step};
use crate::cluster::security_group_description;
use crate::model::{GroupId, Kind, Purpose, Rules, Source, listed};
use crate::spec::Annotation;

#[derive(Default)]
pub(super) struct Groups {
    pub attached: BTreeSet<GroupId>,
    /// The one by which nodes admit the load balancer.
    pub primary: Option<GroupId>,
    /// Ours, if it is in use.
    pub own: Option<GroupId>,
    /// Our own group admits the clients.
    open: Reached,
}

impl Planner<'_> {
    pub(super) fn security_groups(&mut self) -> Result<Groups, Extent> {
        let (spec, situation) = (self.spec, self.situation);
        let current = self.live.map(|live| &live.security_groups);
        let as_they_are =
            || Groups { attached: current.cloned().unwrap_or_default(), ..Groups::default() };
        if spec.kind == Kind::Network && !situation.cluster.behaviour.manage_network_security_groups
        {
            return Ok(as_they_are());
        }
        if spec.kind == Kind::Network && current.is_some_and(BTreeSet::is_empty) {
            if !spec.supplied_groups.is_empty() {
                self.not_applied(
                    Annotation::SecurityGroups,
                    "AWS cannot add groups to a Network Load Balancer that was created without any",
                );
            }
            return Ok(as_they_are());
        }
        let named = spec.supplied_groups.iter().chain(&spec.extra_groups);
        let exists = |group: &&GroupId| {
            situation.groups.groups.contains_key(group)
                || current.is_some_and(|current| current.contains(group))
        };
        let missing: Vec<_> = named.clone().filter(|group| !exists(group)).collect();
        if !missing.is_empty() {
            let message = format!(
                "{} has no security group {}: check {}, {} and ElbSecurityGroup",
                situation.cluster.vpc,
                listed(missing),
                Annotation::SecurityGroups,
                Annotation::ExtraSecurityGroups,
            );
            self.plan.problems.push(Problem::new(Reason::SyncLoadBalancerFailed, message));
            return Err(Extent::Blocked);
        }
        let own = if spec.supplied_groups.is_empty() { Some(self.own_group()?) } else { None };
        Ok(Groups {
            attached: named.chain(&own).cloned().collect(),
            primary: spec.supplied_groups.first().or(own.as_ref()).cloned(),
            open: own.as_ref().map(|own| self.admit_clients(own)).unwrap_or_default(),
            own,
        })
    }

    /// Swaps the groups of a live load balancer, once traffic can flow through the new ones.
    pub(super) fn attach(&mut self, groups: &Groups, nodes_open: &Reached) -> Reached {
        let differs = self.live.is_some_and(|live| live.security_groups != groups.attached);
        let step = differs.then(|| {
            Step::Frame(self.spec.kind, FrameStep::SetSecurityGroups(groups.attached.clone()))
        });
        self.plan.add(step, &[&groups.open, nodes_open])
    }

    /// Much depends on the group's id, so creating it ends the first part of the plan.
    fn own_group(&mut self) -> Result<GroupId, Extent> {
        let (situation, kind) = (self.situation, self.spec.kind);
        self.plan.record.security_group = true;
        if let Some(group) = situation.own_group(kind) {
            return Ok(group.clone());
        }
        let name = situation.cluster.security_group_name(situation.service, kind);
        if let Some((group, _)) = situation.groups.named(&name) {
            let message = format!(
                "security group {name} ({group}) is another cluster's or controller's, so it is \
                 left alone. If it is this cluster's, tag it {}",
                situation.cluster.tag_key()
            );
            self.plan.problems.push(Problem::new(Reason::SyncLoadBalancerFailed, message));
            return Err(Extent::Blocked);
        }
        let description = security_group_description(situation.service, kind);
        self.plan.add(
            Step::Group(GroupStep::Create { name, description, tags: self.group_tags() }),
            &[],
        );
        Err(Extent::FirstPart)
    }

    fn admit_clients(&mut self, group: &GroupId) -> Reached {
        let clients = self.spec.listeners.iter().flat_map(|(port, listener)| {
            self.spec
                .sources
                .iter()
                .map(|range| traffic(listener.protocol, *port).from(Source::Range(*range)))
        });
        let permissions =
            clients.flat_map(|client| [client.mtu_companion(), Some(client)]).flatten();
        let mut add: Rules =
            permissions.map(|permission| (permission, Purpose::Unstated)).collect();
        let view = self.situation.groups;
        let surplus =
            view.possible_rules(group).filter(|(permission, _)| !add.contains_key(permission));
        let remove: Rules =
            surplus.map(|(permission, purpose)| (permission.clone(), purpose.clone())).collect();
        add.retain(|permission, _| view.rule(group, permission).is_none());
        let differs = !add.is_empty() || !remove.is_empty();
        self.plan.add(
            differs.then(|| Step::Group(GroupStep::SetRules { group: group.clone(), add, remove })),
            &[],
        )
    }
}
