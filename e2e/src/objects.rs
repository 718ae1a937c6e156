//! Services, Nodes, Events and the Lease, as a user of the cluster sees and changes them.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Namespace, Node, Service, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::wait::eventually;

pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const ANNOTATION_PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Classic,
    Network,
}

impl Kind {
    pub const BOTH: [Self; 2] = [Self::Classic, Self::Network];

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Network => "network",
        }
    }
}

/// A Service of type `LoadBalancer` in the default namespace, with TCP port 80.
pub fn service(name: &str, kind: Kind) -> Service {
    let service = Service {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            namespace: Some("default".to_owned()),
            ..ObjectMeta::default()
        },
        spec: Some(ServiceSpec {
            type_: Some("LoadBalancer".to_owned()),
            ..ServiceSpec::default()
        }),
        status: None,
    };
    match kind {
        Kind::Classic => service.with_port(80),
        Kind::Network => service.with_port(80).annotated("type", "nlb"),
    }
}

/// Builds on [`service`], and reads what the API server and the controller filled in.
pub trait ServiceExt {
    /// Takes the annotation's name without its `aws-load-balancer-` prefix.
    fn annotated(self, name: &str, value: &str) -> Self;
    fn with_port(self, port: i32) -> Self;
    fn with_local_traffic(self) -> Self;
    fn with_source_range(self, range: &str) -> Self;

    fn kind(&self) -> Kind;
    fn source_ranges(&self) -> Vec<String>;
    fn health_check_node_port(&self) -> Option<i32>;
    fn load_balancer_name(&self) -> String;
    fn hostname(&self) -> Option<&str>;
    /// Each port with its nodePort.
    fn ports(&self) -> Vec<(i32, i32)>;
    fn degraded(&self) -> Option<&Condition>;
}

impl ServiceExt for Service {
    fn annotated(mut self, name: &str, value: &str) -> Self {
        self.annotations_mut().insert(format!("{ANNOTATION_PREFIX}{name}"), value.to_owned());
        self
    }

    fn with_port(mut self, port: i32) -> Self {
        let port = ServicePort { name: Some(format!("port-{port}")), port, ..Default::default() };
        self.spec.get_or_insert_default().ports.get_or_insert_default().push(port);
        self
    }

    fn with_local_traffic(mut self) -> Self {
        self.spec.get_or_insert_default().external_traffic_policy = Some("Local".to_owned());
        self
    }

    fn with_source_range(mut self, range: &str) -> Self {
        let ranges = &mut self.spec.get_or_insert_default().load_balancer_source_ranges;
        ranges.get_or_insert_default().push(range.to_owned());
        self
    }

    fn kind(&self) -> Kind {
        match self.annotations().get(&format!("{ANNOTATION_PREFIX}type")) {
            Some(kind) if kind == "nlb" => Kind::Network,
            _ => Kind::Classic,
        }
    }

    fn source_ranges(&self) -> Vec<String> {
        let ranges = self.spec.as_ref().and_then(|spec| spec.load_balancer_source_ranges.clone());
        ranges.unwrap_or_else(|| vec!["0.0.0.0/0".to_owned()])
    }

    fn health_check_node_port(&self) -> Option<i32> {
        self.spec.as_ref()?.health_check_node_port
    }

    fn load_balancer_name(&self) -> String {
        format!("a{}", self.uid().unwrap_or_default().replace('-', "")).chars().take(32).collect()
    }

    fn hostname(&self) -> Option<&str> {
        let ingress = self.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?;
        ingress.first()?.hostname.as_deref()
    }

    fn ports(&self) -> Vec<(i32, i32)> {
        let ports = self.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
        ports.filter_map(|port| Some((port.port, port.node_port?))).collect()
    }

    fn degraded(&self) -> Option<&Condition> {
        let conditions = self.status.as_ref()?.conditions.as_ref()?;
        conditions.iter().find(|condition| condition.type_ == "evenkeel.io/Degraded")
    }
}

/// An EC2 instance that can join the cluster.
#[derive(Clone, Debug, Deserialize)]
pub struct Machine {
    pub id: String,
    pub zone: String,
}

impl Cluster {
    /// Adds a Ready Node, named after the instance.
    pub async fn join(&self, machine: &Machine) -> Result<()> {
        self.join_labelled(machine, json!({})).await
    }

    pub async fn join_labelled(&self, machine: &Machine, labels: Value) -> Result<()> {
        let Machine { id, zone } = machine;
        let node: Node = serde_json::from_value(json!({
            "metadata": {"name": id, "labels": labels},
            "spec": {"providerID": format!("aws:///{zone}/{id}")},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        }))?;
        Api::all(self.client.clone()).create(&PostParams::default(), &node).await?;
        Ok(())
    }

    pub async fn leave(&self, machine: &Machine) -> Result<()> {
        Api::<Node>::all(self.client.clone()).delete(&machine.id, &DeleteParams::default()).await?;
        Ok(())
    }

    /// Creates the Service, and its namespace if need be.
    pub async fn create(&self, service: &Service) -> Result<Service> {
        let name = service.namespace().unwrap_or_else(|| "default".to_owned());
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let namespaces = Api::<Namespace>::all(self.client.clone());
        namespaces.patch(&name, &PatchParams::apply("e2e"), &Patch::Apply(namespace)).await?;
        let created = self.api_for(service).create(&PostParams::default(), service).await;
        created.with_context(|| format!("creating {}", service.name_any()))
    }

    pub async fn edit(&self, service: &Service, merge_patch: Value) -> Result<Service> {
        let (name, patch) = (service.name_any(), Patch::Merge(merge_patch));
        Ok(self.api_for(service).patch(&name, &PatchParams::default(), &patch).await?)
    }

    /// Removes all that a controller wrote, as if none had seen the Service.
    pub async fn reset(&self, service: &Service) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"finalizers": null}, "status": null}));
        let name = service.name_any();
        self.api_for(service).patch_status(&name, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub async fn delete(&self, service: &Service) -> Result<()> {
        self.api_for(service).delete(&service.name_any(), &DeleteParams::default()).await?;
        Ok(())
    }

    pub async fn services(&self) -> Result<Vec<Service>> {
        Ok(Api::all(self.client.clone()).list(&ListParams::default()).await?.items)
    }

    /// The Service as it is now, unless it is gone.
    pub async fn current(&self, service: &Service) -> Result<Option<Service>> {
        Ok(self.api_for(service).get_opt(&service.name_any()).await?)
    }

    /// Waits until the Service has a hostname, and returns it as it is then.
    pub async fn served(&self, service: &Service) -> Result<Service> {
        eventually(async || {
            let now = self.api_for(service).get(&service.name_any()).await?;
            ensure!(
                now.hostname().is_some(),
                "{} has a hostname: {:?}",
                now.name_any(),
                now.status
            );
            Ok(now)
        })
        .await
    }

    pub async fn gone(&self, service: &Service) -> Result<()> {
        eventually(async || {
            let status = self.current(service).await?.map(|now| now.status);
            ensure!(status.is_none(), "{} is gone: {status:?}", service.name_any());
            Ok(())
        })
        .await
    }

    pub async fn events(&self, service: &Service) -> Result<Vec<Event>> {
        let uid = service.uid().context("the Service was never created")?;
        let about_it = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
        Ok(Api::all(self.client.clone()).list(&about_it).await?.items)
    }

    /// Waits for an Event with this reason.
    pub async fn event(&self, service: &Service, reason: &str) -> Result<Event> {
        eventually(async || {
            let events = self.events(service).await?;
            let event = events.iter().find(|event| event.reason.as_deref() == Some(reason));
            event.cloned().with_context(|| {
                let seen: Vec<_> = events.iter().map(|e| (&e.reason, &e.message)).collect();
                format!("{} has the Event {reason}: {seen:?}", service.name_any())
            })
        })
        .await
    }

    pub async fn clear_events(&self) -> Result<()> {
        let everything = ListParams::default();
        for namespace in Api::<Namespace>::all(self.client.clone()).list(&everything).await? {
            let events = Api::<Event>::namespaced(self.client.clone(), &namespace.name_any());
            events.delete_collection(&DeleteParams::default(), &everything).await?;
        }
        Ok(())
    }

    /// Who holds the controllers' Lease, if anyone.
    pub async fn leader(&self) -> Result<Option<String>> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-system");
        let lease = leases.get("cloud-controller-manager").await?;
        Ok(lease.spec.and_then(|spec| spec.holder_identity).filter(|holder| !holder.is_empty()))
    }

    fn api_for(&self, service: &Service) -> Api<Service> {
        let namespace = service.metadata.namespace.as_deref().unwrap_or("default");
        Api::namespaced(self.client.clone(), namespace)
    }
}
