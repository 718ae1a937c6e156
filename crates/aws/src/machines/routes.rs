//! Routes from each Node's pod range to its instance, in one table.
//!
//! The table also holds other people's routes. Within the cluster's range we remove only a
//! blackhole, a route to a Node that does not have that range, or one that holds a range which a
//! Node now needs. A route to anything else, such as a NAT instance, stays.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_core::node::Node;
use evenkeel_core::provider::RouteResults;
use futures::future::join_all;
use ipnet::{IpNet, Ipv4Net};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::instance_of;
use crate::api::Aws;
use crate::cluster::Cluster;
use crate::gateway::{Cause, Result, Tolerate};
use crate::model::{InstanceId, Route, RouteTable, SETTLE_TIME, listed};

pub struct Router {
    cluster_ranges: Vec<IpNet>,
    /// Our recent writes, which a reading may not show yet. `None` is a deletion.
    recent: Mutex<BTreeMap<Ipv4Net, (Instant, Option<InstanceId>)>>,
}

impl Router {
    pub fn new(cluster_ranges: Vec<IpNet>) -> Self {
        Self { cluster_ranges, recent: Mutex::default() }
    }

    pub async fn sync(
        &self,
        aws: Aws<'_>,
        cluster: &Cluster,
        nodes: &[Arc<Node>],
    ) -> std::result::Result<RouteResults, String> {
        let mut table = Self::table(aws, cluster).await?;
        let ours: Vec<_> =
            nodes.iter().filter_map(|node| Some((node, instance_of(node, cluster)?))).collect();
        let wanted: Vec<_> = ours
            .iter()
            .filter_map(|(node, instance)| Some((*node, instance, pod_range(node)?)))
            .collect();
        let instances: BTreeSet<_> = ours.iter().map(|(_, instance)| instance).collect();
        let claimed: BTreeSet<_> = wanted.iter().map(|(_, _, range)| range).collect();

        self.replay_recent(&mut table, &claimed);
        let table = &table;

        let stale = table.routes.iter().filter(|(range, route)| {
            let is_ours = **route == Route::Blackhole
                || matches!(route, Route::Instance(id) if instances.contains(id));
            is_ours && self.is_in_cluster(**range) && !claimed.contains(range)
        });
        // First, because a full table has no room for new routes.
        join_all(stale.map(|(range, _)| async move {
            if let Err(error) = self.delete(aws, table, *range).await {
                tracing::warn!(%range, %error, "cannot delete a route");
            }
        }))
        .await;
        let creations = join_all(wanted.iter().map(|(node, instance, range)| async move {
            match self.ensure(aws, table, *range, instance).await {
                Ok(result) => Some(((*node).clone(), result)),
                Err(error) if error.cause == Cause::Interrupted => None,
                Err(error) => Some((
                    (*node).clone(),
                    Err(format!("cannot route {range} to {instance}: {error}")),
                )),
            }
        }));
        Ok(creations.await.into_iter().flatten().collect())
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

    async fn ensure(
        &self,
        aws: Aws<'_>,
        table: &RouteTable,
        range: Ipv4Net,
        instance: &InstanceId,
    ) -> Result<std::result::Result<(), String>> {
        match table.routes.get(&range) {
            Some(Route::Instance(current)) if current == instance => return Ok(Ok(())),
            Some(Route::Blackhole) => self.delete(aws, table, range).await?,
            Some(Route::Instance(_)) if self.is_in_cluster(range) => {
                self.delete(aws, table, range).await?;
            }
            Some(_) => {
                return Ok(Err(format!(
                    "{} already routes {range} to something that is not ours",
                    table.id
                )));
            }
            None => {}
        }
        aws.allow_forwarding(instance).await?;
        aws.create_route(&table.id, range, instance).await?;
        tracing::info!(table = %table.id, %range, %instance, "create a route");
        self.recent.lock().insert(range, (Instant::now(), Some(instance.clone())));
        Ok(Ok(()))
    }

    async fn delete(&self, aws: Aws<'_>, table: &RouteTable, range: Ipv4Net) -> Result<()> {
        aws.delete_route(&table.id, range).await.tolerate(Cause::NotFound)?;
        tracing::info!(table = %table.id, %range, "delete a route");
        self.recent.lock().insert(range, (Instant::now(), None));
        Ok(())
    }

    fn is_in_cluster(&self, range: Ipv4Net) -> bool {
        self.cluster_ranges.iter().any(|cluster| cluster.contains(&IpNet::V4(range)))
    }
}

/// Only IPv4 ranges are routed.
fn pod_range(node: &Node) -> Option<Ipv4Net> {
    node.pod_ranges
        .iter()
        .find_map(|range| if let IpNet::V4(range) = range { Some(*range) } else { None })
}
