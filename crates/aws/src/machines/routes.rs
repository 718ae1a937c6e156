//! Routes from each Node's pod range to its instance, in one table.
//!
//! The table also holds other people's routes. Within the cluster's range we remove only a
//! blackhole, a route to a Node that does not have that range, or one that holds a range which a
//! Node now needs. A route to anything else, such as a NAT instance, stays.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_core::node::Node;
use evenkeel_core::provider::RouteResults;
use futures::future::{join_all, try_join_all};
use ipnet::{IpNet, Ipv4Net};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::instance_of;
use crate::api::Aws;
use crate::cluster::Cluster;
use crate::gateway::{Cause, Result, Tolerate};
use crate::model::{InstanceId, InstanceState, Route, RouteTable, SETTLE_TIME, listed};

/// What AWS's buckets refill between two passes. Nodes are told of their routes when a pass ends,
/// so a longer one would only make the first wait for the last.
const CREATIONS_PER_PASS: usize = 50;
/// A refused write is tried less and less often, up to this.
const LONGEST_PAUSE: Duration = Duration::from_mins(2);

/// A range and where it should lead. `None` is nowhere.
type Change = (Ipv4Net, Option<InstanceId>);

pub struct Router {
    cluster_ranges: Vec<IpNet>,
    /// Our recent writes, which a reading may not show yet. `None` is a deletion.
    recent: Mutex<BTreeMap<Ipv4Net, (Instant, Option<InstanceId>)>>,
    setbacks: Mutex<BTreeMap<Change, Setback>>,
}

#[derive(Clone)]
struct Setback {
    since: Instant,
    due: Instant,
    why: String,
}

/// A route that a Node needs.
struct Claim<'a> {
    node: &'a Arc<Node>,
    range: Ipv4Net,
    instance: &'a InstanceId,
}

impl Claim<'_> {
    fn is_met(&self, table: &RouteTable) -> bool {
        matches!(table.routes.get(&self.range), Some(Route::Instance(id)) if id == self.instance)
    }

    fn change(&self) -> Change {
        (self.range, Some(self.instance.clone()))
    }
}

impl Router {
    pub fn new(cluster_ranges: Vec<IpNet>) -> Self {
        Self { cluster_ranges, recent: Mutex::default(), setbacks: Mutex::default() }
    }

    /// Leaves out of the results any Node of which we cannot yet say whether it has its route.
    pub async fn sync(
        &self,
        aws: Aws<'_>,
        cluster: &Cluster,
        nodes: &[Arc<Node>],
    ) -> std::result::Result<RouteResults, String> {
        let mut table = Self::table(aws, cluster).await?;
        let ours: Vec<_> =
            nodes.iter().filter_map(|node| Some((node, instance_of(node, cluster)?))).collect();
        let claims: Vec<_> = ours
            .iter()
            .filter_map(|(node, instance)| Some(Claim { node, range: pod_range(node)?, instance }))
            .collect();
        let claimed = claims.iter().map(|claim| &claim.range).collect();
        self.replay_recent(&mut table, &claimed);
        let table = &table;
        self.setbacks.lock().retain(|_, setback| setback.due.elapsed() < 5 * LONGEST_PAUSE);
        // First, because a full table has no room for new routes.
        self.remove_stale(aws, table, &ours.iter().map(|(_, id)| id).collect(), &claimed).await;

        let (met, unmet): (Vec<_>, Vec<_>) = claims.iter().partition(|claim| claim.is_met(table));
        let states = states(aws, &unmet).await.map_err(|error| error.to_string())?;
        let mut results: Vec<_> = met.iter().map(|claim| (claim.node.clone(), Ok(()))).collect();
        let mut taken: BTreeSet<_> = met.iter().map(|claim| claim.range).collect();
        let mut creations = Vec::new();
        for claim in unmet {
            // An instance that EC2 does not list is very new, or is not ours.
            let Some(state) = states.get(claim.instance) else { continue };
            if let Some(why) = self.obstacle(table, claim, *state, &taken) {
                results.push((claim.node.clone(), Err(why)));
            } else {
                taken.insert(claim.range);
                creations.push(claim);
            }
        }
        creations.sort_by_cached_key(|claim| self.setback(&claim.change()).map(|it| it.due));
        let creations = creations.into_iter().take(CREATIONS_PER_PASS).map(|claim| async move {
            Some((claim.node.clone(), self.meet(aws, table, claim).await?))
        });
        results.extend(join_all(creations).await.into_iter().flatten());
        Ok(results)
    }

    async fn table(aws: Aws<'_>, cluster: &Cluster) -> std::result::Result<RouteTable, String> {
        let id = cluster.nodes.route_table.as_ref();
        let mut tables =
            aws.route_tables(&cluster.vpc, id).await.map_err(|error| error.to_string())?;
        tables.retain(|table| id.is_some() || cluster.is_tagged(&table.tags));
        let [table] = <[_; 1]>::try_from(tables).map_err(|tables| match id {
            Some(id) => format!("the cloud config's RouteTableID, {id}, does not exist"),
            None => format!(
                "expected one route table tagged {}, but found [{}]: set RouteTableID in the cloud config",
                cluster.tag_key(),
                listed(tables.iter().map(|table| &table.id))
            ),
        })?;
        Ok(table)
    }

    /// A route that no Node needs any more is taken as AWS shows it, which may be as a blackhole.
    fn replay_recent(&self, table: &mut RouteTable, claimed: &BTreeSet<&Ipv4Net>) {
        let mut recent = self.recent.lock();
        recent.retain(|range, (at, target)| {
            at.elapsed() < SETTLE_TIME && (target.is_none() || claimed.contains(range))
        });
        for (range, (_, target)) in &*recent {
            match target {
                Some(instance) => table.routes.insert(*range, Route::Instance(instance.clone())),
                None => table.routes.remove(range),
            };
        }
    }

    async fn remove_stale(
        &self,
        aws: Aws<'_>,
        table: &RouteTable,
        instances: &BTreeSet<&InstanceId>,
        claimed: &BTreeSet<&Ipv4Net>,
    ) {
        let stale = table.routes.iter().filter(|(range, route)| {
            let is_ours = **route == Route::Blackhole
                || matches!(route, Route::Instance(id) if instances.contains(id));
            is_ours && self.is_in_cluster(**range) && !claimed.contains(range)
        });
        let due = stale.filter(|(range, _)| self.pausing(&(**range, None)).is_none());
        join_all(due.map(|(&range, _)| async move {
            match self.delete(aws, table, range).await {
                // There is room now for a route that had none.
                Ok(()) => self.setbacks.lock().retain(|(_, target), _| target.is_none()),
                Err(error) if error.cause == Cause::Interrupted => {}
                Err(error) => {
                    if self.note_setback((range, None), error.to_string()) {
                        tracing::warn!(%range, %error, "cannot delete a route");
                    }
                }
            }
        }))
        .await;
    }

    /// Why no write should be tried now. `taken` holds the ranges that are other Nodes'.
    fn obstacle(
        &self,
        table: &RouteTable,
        claim: &Claim<'_>,
        state: InstanceState,
        taken: &BTreeSet<Ipv4Net>,
    ) -> Option<String> {
        let Claim { range, instance, .. } = claim;
        let is_someone_elses = match table.routes.get(range) {
            None | Some(Route::Blackhole) => false,
            Some(Route::Instance(_)) => !self.is_in_cluster(*range),
            Some(Route::Other) => true,
        };
        // A stopped instance's blackhole is left, since it works again when the instance does.
        if state != InstanceState::Running {
            Some(format!("cannot route {range} to {instance}, which is not running"))
        } else if taken.contains(range) {
            Some(format!("another Node also has the range {range}"))
        } else if is_someone_elses {
            Some(format!("{} already routes {range} to something that is not ours", table.id))
        } else {
            self.pausing(&claim.change())
        }
    }

    /// `None` if only a later reading can tell.
    async fn meet(
        &self,
        aws: Aws<'_>,
        table: &RouteTable,
        claim: &Claim<'_>,
    ) -> Option<std::result::Result<(), String>> {
        let Claim { range, instance, .. } = *claim;
        let create = async {
            aws.allow_forwarding(instance).await?;
            if table.routes.contains_key(&range) {
                self.delete(aws, table, range).await?;
            }
            aws.create_route(&table.id, range, instance).await
        };
        match create.await {
            Ok(true) => {
                tracing::info!(table = %table.id, %range, %instance, "create a route");
                self.recent.lock().insert(range, (Instant::now(), Some(instance.clone())));
                Some(Ok(()))
            }
            // Most likely our own: its reply was lost, or the last leader made it just now.
            Ok(false) => {
                self.recent.lock().remove(&range);
                None
            }
            Err(error) if error.cause == Cause::Interrupted => None,
            Err(error) => {
                let why = format!("cannot route {range} to {instance}: {error}");
                self.note_setback(claim.change(), why.clone());
                Some(Err(why))
            }
        }
    }

    async fn delete(&self, aws: Aws<'_>, table: &RouteTable, range: Ipv4Net) -> Result<()> {
        aws.delete_route(&table.id, range).await.tolerate(Cause::NotFound)?;
        tracing::info!(table = %table.id, %range, "delete a route");
        self.recent.lock().insert(range, (Instant::now(), None));
        Ok(())
    }

    fn setback(&self, change: &Change) -> Option<Setback> {
        self.setbacks.lock().get(change).cloned()
    }

    /// Why the change last failed, if it is too soon to try again.
    fn pausing(&self, change: &Change) -> Option<String> {
        self.setback(change).filter(|setback| Instant::now() < setback.due).map(|it| it.why)
    }

    /// Returns whether it is the first.
    fn note_setback(&self, change: Change, why: String) -> bool {
        let since = self.setback(&change).map_or_else(Instant::now, |earlier| earlier.since);
        let due = Instant::now() + since.elapsed().min(LONGEST_PAUSE);
        self.setbacks.lock().insert(change, Setback { since, due, why }).is_none()
    }

    fn is_in_cluster(&self, range: Ipv4Net) -> bool {
        self.cluster_ranges.iter().any(|cluster| cluster.contains(&IpNet::V4(range)))
    }
}

async fn states(
    aws: Aws<'_>,
    claims: &[&Claim<'_>],
) -> Result<BTreeMap<InstanceId, InstanceState>> {
    let ids: Vec<_> = claims.iter().map(|claim| claim.instance.clone()).collect();
    let found =
        try_join_all(ids.chunks(Aws::MAX_FILTER_VALUES).map(|ids| aws.instances(ids))).await?;
    Ok(found.into_iter().flatten().map(|instance| (instance.id, instance.state)).collect())
}

/// Only IPv4 ranges are routed.
fn pod_range(node: &Node) -> Option<Ipv4Net> {
    node.pod_ranges
        .iter()
        .find_map(|range| if let IpNet::V4(range) = range { Some(*range) } else { None })
}
