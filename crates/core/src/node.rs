//! A Node, reduced to what decides whether it is a load balancer's target.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use smol_str::SmolStr;

use crate::watch::Slim;

const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Go's spellings of false. Any other value of the label, even an empty one, excludes.
const FALSE: [&str; 6] = ["0", "f", "F", "false", "False", "FALSE"];
/// Set by the cluster autoscaler and by Karpenter (v1, then v1beta1) before they drain a Node.
const REMOVAL_TAINTS: [&str; 3] =
    ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"];

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct Node {
    pub name: SmolStr,
    pub uid: SmolStr,
    pub provider_id: Option<SmolStr>,
    resource_version: SmolStr,
    /// Sorted by key. Far smaller than a map, and there may be thousands of Nodes.
    labels: Box<[(SmolStr, SmolStr)]>,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Serving,
    TaintedForRemoval,
    Excluded,
}

/// A Node's standing with one Service, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Stays a target if it is one, but is not made one.
    Draining,
    Target,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub node: Arc<Node>,
    pub standing: Standing,
}

/// Labels that must all be present, each with the given value if there is one.
pub type Selector = Vec<(SmolStr, Option<SmolStr>)>;

impl Node {
    /// `local` is the Service's traffic policy. Such a Service reaches its pods only through their
    /// own Node, so a Node being drained must stay until its health check says they are gone.
    pub(crate) fn standing(&self, selector: &Selector, local: bool) -> Option<Standing> {
        let selected = selector.iter().all(|(key, wanted)| {
            self.label(key)
                .is_some_and(|value| wanted.as_ref().is_none_or(|wanted| wanted == value))
        });
        match self.state {
            _ if !selected || self.provider_id.is_none() => None,
            State::Serving => Some(Standing::Target),
            State::TaintedForRemoval => local.then_some(Standing::Draining),
            State::Excluded => None,
        }
    }

    /// True for a heartbeat or a change of readiness.
    pub(crate) fn is_equivalent(&self, other: &Self) -> bool {
        (&self.uid, &self.provider_id, &self.labels, self.state)
            == (&other.uid, &other.provider_id, &other.labels, other.state)
    }

    fn label(&self, key: &str) -> Option<&SmolStr> {
        let index = self.labels.binary_search_by(|(candidate, _)| candidate.as_str().cmp(key));
        self.labels.get(index.ok()?).map(|(_, value)| value)
    }
}

impl Slim for Node {
    const KIND: &'static str = "Node";
    const PLURAL: &'static str = "nodes";

    fn uid(&self) -> &SmolStr {
        &self.uid
    }

    fn resource_version(&self) -> &SmolStr {
        &self.resource_version
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: WireMeta,
    spec: WireSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireMeta {
    name: SmolStr,
    uid: SmolStr,
    resource_version: SmolStr,
    deletion_timestamp: Option<IgnoredAny>,
    labels: BTreeMap<SmolStr, SmolStr>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireSpec {
    #[serde(rename = "providerID")]
    provider_id: Option<SmolStr>,
    taints: Vec<WireTaint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireTaint {
    key: SmolStr,
}

impl From<Wire> for Node {
    fn from(Wire { metadata, spec }: Wire) -> Self {
        let excluded = metadata
            .labels
            .get(EXCLUDE_LABEL)
            .is_some_and(|value| !FALSE.contains(&value.as_str()));
        let state = if excluded || metadata.deletion_timestamp.is_some() {
            State::Excluded
        } else if spec.taints.iter().any(|taint| REMOVAL_TAINTS.contains(&taint.key.as_str())) {
            State::TaintedForRemoval
        } else {
            State::Serving
        };
        Self {
            name: metadata.name,
            uid: metadata.uid,
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
            resource_version: metadata.resource_version,
            labels: metadata.labels.into_iter().collect(),
            state,
        }
    }
}
