//! AWS's own labels for a Node: its zone id and its place in the network.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel_core::node::Node;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::batch::Batcher;
use crate::api::{Aws, Clients};
use crate::config::NodeSettings;
use crate::gateway::{Caller, Cause, Result, Tolerate};
use crate::model::{Instance, InstanceId, Zone};
use crate::shared::Shared;

const ZONE_ID_LABEL: &str = "topology.k8s.aws/zone-id";
const LAYER_LABEL: &str = "topology.k8s.aws/network-node-layer-";
/// How long we remember that an instance type has no topology, or that we may not ask.
const NO_TOPOLOGY_MEMORY: Duration = Duration::from_hours(24);
/// A zone can be enabled while we run.
const ZONES_MAX_AGE: Duration = Duration::from_mins(1);

pub(super) struct Labeller {
    zones: Shared<BTreeMap<Zone, String>>,
    topology: Batcher<InstanceId, Vec<String>>,
    without_topology: Mutex<BTreeMap<String, Instant>>,
}

impl Default for Labeller {
    fn default() -> Self {
        Self {
            zones: Shared::default(),
            topology: Batcher::new(Aws::MAX_TOPOLOGY_IDS),
            without_topology: Mutex::default(),
        }
    }
}

impl Labeller {
    pub async fn zone_id(
        &self,
        clients: &Clients,
        zone: Option<&Zone>,
    ) -> Result<Option<(String, String)>> {
        let Some(zone) = zone else { return Ok(None) };
        if !self.zones.latest().contains_key(zone) {
            let since = Instant::now().checked_sub(ZONES_MAX_AGE).unwrap_or_else(Instant::now);
            self.zones
                .get(
                    since,
                    |caller| async move { Aws { clients, caller: &caller }.zone_ids().await },
                )
                .await?;
        }
        Ok(self.zones.latest().get(zone).map(|id| (ZONE_ID_LABEL.to_owned(), id.clone())))
    }

    /// A failure holds up only the instance types whose workloads are placed by these labels.
    pub async fn layers(
        &self,
        clients: &Clients,
        settings: &NodeSettings,
        node: &Node,
        instance: &Instance,
    ) -> Result<Vec<(String, String)>> {
        let kind = instance.kind.clone().unwrap_or_default();
        let is_known_to_lack = self
            .without_topology
            .lock()
            .get(&kind)
            .is_some_and(|since| since.elapsed() < NO_TOPOLOGY_MEMORY);
        if is_known_to_lack || node.label(&format!("{LAYER_LABEL}1")).is_some() {
            return Ok(Vec::new());
        }
        let fetch = |ids: Vec<_>| async move {
            Aws { clients, caller: &Caller::for_everyone() }.topology(&ids).await
        };
        let answer = self
            .topology
            .get(instance.id.clone(), fetch)
            .await
            .tolerate(Cause::Denied)
            .tolerate(Cause::Unsupported);
        let is_important = settings.topology_types.is_match(&kind);
        let answer = match answer {
            Ok(answer) => answer.flatten(),
            Err(error) if is_important => return Err(error),
            Err(_) => return Ok(Vec::new()),
        };
        let was_refused = answer.is_none();
        let layers = answer.unwrap_or_default().concat();
        // An important type is asked about each time: one instance may just have been too new.
        if layers.is_empty() && (was_refused || !is_important) {
            self.without_topology.lock().insert(kind, Instant::now());
        }
        Ok((1..).zip(layers).map(|(layer, name)| (format!("{LAYER_LABEL}{layer}"), name)).collect())
    }
}
