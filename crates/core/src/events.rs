//! Core `v1` Events, the only kind that the Go controller's role may write.
//!
//! They are sent in the background and on a best-effort basis: a reconcile never waits for one.
//! A repeat raises the count of the first instead of adding an object.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;
use smol_str::SmolStr;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::node::Node;
use crate::provider::Problem;
use crate::service::Service;
use crate::writer::{WriteError, Writer};

const BACKLOG: usize = 4096;
/// Well inside the hour for which the API server keeps an Event by default.
const MERGE_WINDOW: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Services,
    CloudNode,
    Lifecycle,
    Routes,
}

impl Source {
    /// The Go controller's names, which people filter on.
    fn component(self) -> String {
        String::from(match self {
            Self::Services => "service-controller",
            Self::CloudNode => "cloud-node-controller",
            Self::Lifecycle => "cloud-node-lifecycle-controller",
            Self::Routes => "route_controller",
        })
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subject {
    kind: &'static str,
    namespace: Option<SmolStr>,
    name: SmolStr,
    uid: SmolStr,
}

impl From<&Service> for Subject {
    fn from(service: &Service) -> Self {
        let (namespace, name) = (Some(service.key.namespace.clone()), service.key.name.clone());
        Self { kind: "Service", namespace, name, uid: service.uid.clone() }
    }
}

impl From<&Node> for Subject {
    fn from(node: &Node) -> Self {
        Self { kind: "Node", namespace: None, name: node.name.clone(), uid: node.uid.clone() }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Note {
    source: Source,
    subject: Subject,
    severity: &'static str,
    reason: String,
    message: String,
}

pub(crate) struct Recorder(mpsc::Sender<Note>);

impl Recorder {
    /// The future does the sending. It ends once the recorder is dropped and the backlog is empty.
    pub fn new(writer: Writer) -> (Self, impl Future<Output = ()>) {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        (Self(sender), deliver(writer, receiver))
    }

    pub fn normal(&self, source: Source, subject: impl Into<Subject>, reason: &str, message: &str) {
        self.queue(source, subject.into(), "Normal", reason, message);
    }

    /// A Warning Event, which is logged as well.
    pub fn failure(
        &self,
        source: Source,
        subject: impl Into<Subject>,
        reason: &str,
        message: &str,
    ) {
        let subject = subject.into();
        let namespace = subject.namespace.as_ref().map(|namespace| format!("{namespace}/"));
        let object = format!("{} {}{}", subject.kind, namespace.unwrap_or_default(), subject.name);
        tracing::warn!(object, %reason, problem = message);
        self.queue(source, subject, "Warning", reason, message);
    }

    pub fn warning(&self, subject: impl Into<Subject>, problem: &Problem) {
        self.failure(Source::Services, subject, &problem.reason.to_string(), &problem.message);
    }

    fn queue(
        &self,
        source: Source,
        subject: Subject,
        severity: &'static str,
        reason: &str,
        message: &str,
    ) {
        let note = Note {
            source,
            subject,
            severity,
            reason: reason.to_owned(),
            message: message.to_owned(),
        };
        if self.0.try_send(note).is_err() {
            tracing::debug!("dropped an Event: too many are waiting");
        }
    }
}

struct Sent {
    name: String,
    count: i32,
    first: Instant,
}

async fn deliver(writer: Writer, mut notes: mpsc::Receiver<Note>) {
    let mut sent = BTreeMap::<Note, Sent>::new();
    while let Some(note) = notes.recv().await {
        sent.retain(|_, earlier| earlier.first.elapsed() < MERGE_WINDOW);
        let repeated = match sent.remove(&note) {
            Some(earlier) => repeat(&writer, &note, earlier).await.ok(),
            None => None,
        };
        let result = match repeated {
            Some(event) => Ok(event),
            None => create(&writer, &note).await,
        };
        match result {
            Ok(event) if sent.len() < BACKLOG => drop(sent.insert(note, event)),
            Ok(_) => {}
            Err(error) => tracing::debug!(%error, reason = note.reason, "cannot record an Event"),
        }
    }
}

fn api(client: kube::Client, subject: &Subject) -> Api<Event> {
    Api::namespaced(client, subject.namespace.as_deref().unwrap_or("default"))
}

async fn create(writer: &Writer, note: &Note) -> Result<Sent, WriteError> {
    let Note { source, subject, severity, reason, message } = note;
    let now = Time(Timestamp::now());
    let event = Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", subject.name)),
            ..Default::default()
        },
        involved_object: ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some(subject.kind.to_owned()),
            namespace: subject.namespace.as_ref().map(SmolStr::to_string),
            name: Some(subject.name.to_string()),
            uid: Some(subject.uid.to_string()),
            ..Default::default()
        },
        type_: Some((*severity).to_owned()),
        reason: Some(reason.clone()),
        message: Some(message.clone()),
        source: Some(EventSource { component: Some(source.component()), host: None }),
        reporting_component: Some(source.component()),
        count: Some(1),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        ..Default::default()
    };
    let post =
        |client| async move { api(client, subject).create(&PostParams::default(), &event).await };
    let name = writer.send(post).await?.metadata.name.unwrap_or_default();
    Ok(Sent { name, count: 1, first: Instant::now() })
}

async fn repeat(writer: &Writer, note: &Note, mut event: Sent) -> Result<Sent, WriteError> {
    event.count = event.count.saturating_add(1);
    let patch =
        Patch::Merge(json!({"count": event.count, "lastTimestamp": Time(Timestamp::now())}));
    let name = &event.name;
    let patch = |client| async move {
        api(client, &note.subject).patch(name, &PatchParams::default(), &patch).await
    };
    writer.send(patch).await?;
    Ok(event)
}
