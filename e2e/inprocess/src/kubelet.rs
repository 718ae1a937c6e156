//! Nodes as a kubelet registers them, and what a test can see of them afterwards.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel_sim::snapshot::Instance;
use serde_json::{Value, json};

use crate::api_server::items;
use crate::{ApiServer, Resource, World};

pub const UNINITIALISED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUT_DOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// A Node to register: by default Ready, tainted as uninitialised, and with no providerID.
#[derive(Clone, Debug)]
pub struct Registration(Value);

impl Registration {
    pub fn named(name: &str) -> Self {
        let taint = json!({"key": UNINITIALISED, "value": "true", "effect": "NoSchedule"});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        Self(json!({"metadata": {"name": name}, "spec": {"taints": [taint]}, "status": status}))
    }

    /// Named after the instance, and with its providerID.
    pub fn of(instance: &Instance) -> Self {
        Self::named(&instance.id).provider_id(&instance.provider_id())
    }

    /// Applies a JSON merge patch.
    pub fn patch(mut self, patch: &Value) -> Self {
        json_patch::merge(&mut self.0, patch);
        self
    }

    pub fn provider_id(self, id: &str) -> Self {
        self.patch(&json!({"spec": {"providerID": id}}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.patch(&json!({"metadata": {"labels": {key: value}}}))
    }

    /// The kubelet's `--node-ip`.
    pub fn node_ip(self, ips: &str) -> Self {
        let annotations = json!({"alpha.kubernetes.io/provided-node-ip": ips});
        self.patch(&json!({"metadata": {"annotations": annotations}}))
    }

    pub fn pod_ranges(self, ranges: &[&str]) -> Self {
        self.patch(&json!({"spec": {"podCIDRs": ranges}}))
    }

    pub fn not_ready(mut self) -> Self {
        self.0["status"]["conditions"][0]["status"] = "False".into();
        self
    }
}

/// A Node that has been registered.
#[derive(Clone)]
pub struct Node {
    pub name: String,
    kube: ApiServer,
}

impl Node {
    pub fn exists(&self) -> bool {
        self.kube.get(Resource::Nodes, &self.name).is_some()
    }

    #[track_caller]
    pub fn object(&self) -> Value {
        self.kube.get(Resource::Nodes, &self.name).expect("the Node is gone")
    }

    pub fn provider_id(&self) -> Option<String> {
        self.object()["spec"]["providerID"].as_str().map(Into::into)
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        serde_json::from_value(self.object()["metadata"]["labels"].take()).unwrap_or_default()
    }

    pub fn has_taint(&self, key: &str) -> bool {
        items(&self.object()["spec"]["taints"]).iter().any(|taint| taint["key"] == key)
    }

    pub fn is_initialised(&self) -> bool {
        !self.has_taint(UNINITIALISED)
    }

    /// Each like `InternalIP 10.0.0.1`.
    pub fn addresses(&self) -> Vec<String> {
        let object = self.object();
        let addresses = items(&object["status"]["addresses"]);
        addresses.iter().map(|it| words(it, ["type", "address"])).collect()
    }

    /// Like `False RouteCreated`.
    pub fn condition(&self, kind: &str) -> Option<String> {
        let object = self.object();
        let found = items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind);
        found.map(|it| words(it, ["status", "reason"]))
    }

    /// Every Event, repeats included, as `Reason: message`.
    pub fn events(&self) -> Vec<String> {
        self.kube.events_where(|event| event["involvedObject"]["name"] == self.name)
    }

    pub fn patch(&self, patch: &Value) {
        self.kube.patch(Resource::Nodes, &self.name, patch);
    }

    /// Also a heartbeat: it always changes the Node.
    pub fn set_ready(&self, ready: bool) {
        let mut object = self.object();
        let beat = object["metadata"]["resourceVersion"].clone();
        let status = if ready { "True" } else { "Unknown" };
        object["status"]["conditions"][0] =
            json!({"type": "Ready", "status": status, "message": beat});
        self.kube.replace(Resource::Nodes, object);
    }

    pub fn delete(&self) {
        self.kube.delete(Resource::Nodes, &self.name);
    }
}

fn words(object: &Value, fields: [&str; 2]) -> String {
    fields.map(|field| object[field].as_str().unwrap_or_default()).join(" ").trim_end().to_owned()
}

impl World {
    pub fn launch(&self) -> Instance {
        self.aws.add_instance(self.ordinary_instance()).unwrap()
    }

    pub fn register(&self, registration: Registration) -> Node {
        let object = self.kube.create(Resource::Nodes, registration.0);
        Node { name: object["metadata"]["name"].as_str().unwrap().into(), kube: self.kube.clone() }
    }

    /// Registers a Node and waits until it is initialised.
    pub async fn join(&self, registration: Registration) -> Node {
        let node = self.register(registration);
        self.until("the Node is initialised", || node.is_initialised()).await;
        node
    }

    pub async fn until_deleted(&self, node: &Node) -> Duration {
        self.until("the Node is deleted", || !node.exists()).await
    }
}
