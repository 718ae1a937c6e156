//! Asking the API server at start whether we may do what the flags call for.
//!
//! Otherwise a missing permission would show only when it is first needed, perhaps weeks later.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use evenkeel_core::Controllers;
use futures::future::join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{sleep, timeout};

use crate::flags::ElectionFlags;

const DEADLINE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Need {
    client: Client,
    verb: &'static str,
    /// As kubectl writes it: `resource[.group][/subresource]`.
    resource: &'static str,
    namespace: Option<String>,
    name: Option<String>,
    /// What is lost without it. `None` if we cannot work at all.
    only_for: Option<&'static str>,
}

pub fn of_controllers(client: &Client, controllers: &Controllers) -> Vec<Need> {
    let &Controllers { services, node_initialisation, node_lifecycle, tagging, routes, .. } =
        controllers;
    let essential = [
        (true, "list", "nodes"),
        (true, "watch", "nodes"),
        (node_initialisation || node_lifecycle || tagging, "patch", "nodes"),
        (node_initialisation || routes, "patch", "nodes/status"),
        (node_lifecycle, "delete", "nodes"),
        (services, "list", "services"),
        (services, "watch", "services"),
        (services, "patch", "services/status"),
    ];
    let needed = essential.into_iter().filter(|(needed, ..)| *needed);
    let events =
        ["create", "patch"].map(|verb| Need::new(client, verb, "events").only_for("Events"));
    needed.map(|(_, verb, resource)| Need::new(client, verb, resource)).chain(events).collect()
}

pub fn of_election(client: &Client, flags: &ElectionFlags) -> [Need; 3] {
    let need = |verb, name: Option<&String>| Need {
        namespace: Some(flags.namespace.clone()),
        name: name.cloned(),
        ..Need::new(client, verb, "leases.coordination.k8s.io")
    };
    [
        need("get", Some(&flags.name)),
        need("update", Some(&flags.name)),
        need("create", None).only_for("a Lease that does not exist yet"),
    ]
}

pub fn of_serving(authentication: &Client, authorisation: &Client) -> [Need; 2] {
    [
        Need::new(authentication, "create", "tokenreviews.authentication.k8s.io"),
        Need::new(authorisation, "create", "subjectaccessreviews.authorization.k8s.io"),
    ]
    .map(|need| need.only_for("/metrics"))
}

/// Names every missing permission in one message, which is an error if one is essential.
///
/// Waits for as long as the API server cannot be reached, as when both start together.
pub async fn check(needs: &[Need]) -> Result<()> {
    let answers = loop {
        let answers = join_all(needs.iter().map(Need::ask)).await;
        let silence = needs.iter().zip(&answers).find_map(|(need, answer)| match answer {
            Answer::Unreachable(error) if need.is_essential() => Some(error),
            _ => None,
        });
        let Some(error) = silence else { break answers };
        tracing::warn!(error, "waiting for the API server");
        sleep(RETRY_PAUSE).await;
    };
    let unknown = answers.iter().find_map(|answer| match answer {
        Answer::Unreachable(error) | Answer::Withheld(error) => Some(error),
        Answer::Granted | Answer::Missing => None,
    });
    if let Some(error) = unknown {
        tracing::warn!(error, "cannot check all Kubernetes permissions");
    }
    let missing = needs.iter().zip(&answers).filter(|(_, answer)| **answer == Answer::Missing);
    let missing: Vec<_> = missing.map(|(need, _)| need).collect();
    let list = missing.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if missing.iter().any(|need| need.is_essential()) {
        bail!("cannot work, for lack of Kubernetes permissions: {list}");
    } else if !missing.is_empty() {
        tracing::warn!("carrying on without Kubernetes permissions: {list}");
    }
    Ok(())
}

#[derive(PartialEq)]
enum Answer {
    Granted,
    Missing,
    /// The API server would not say, which is no reason to stop.
    Withheld(String),
    Unreachable(String),
}

impl Need {
    fn new(client: &Client, verb: &'static str, resource: &'static str) -> Self {
        Self { client: client.clone(), verb, resource, namespace: None, name: None, only_for: None }
    }

    fn only_for(self, purpose: &'static str) -> Self {
        Self { only_for: Some(purpose), ..self }
    }

    fn is_essential(&self) -> bool {
        self.only_for.is_none()
    }

    async fn ask(&self) -> Answer {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let resource_attributes = Some(ResourceAttributes {
            verb: Some(self.verb.to_owned()),
            group: Some(group.to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            ..Default::default()
        });
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let api = Api::all(self.client.clone());
        match timeout(DEADLINE, api.create(&PostParams::default(), &review)).await {
            Ok(Ok(review)) if review.status.as_ref().is_some_and(|it| it.allowed) => {
                Answer::Granted
            }
            Ok(Ok(_)) => Answer::Missing,
            Ok(Err(kube::Error::Api(status))) => Answer::Withheld(status.to_string()),
            Ok(Err(error)) => Answer::Unreachable(format!("{:#}", anyhow::Error::from(error))),
            Err(elapsed) => Answer::Unreachable(elapsed.to_string()),
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if let Some(namespace) = &self.namespace {
            write!(f, " in {namespace}")?;
        }
        self.only_for.map_or(Ok(()), |purpose| write!(f, " (only for {purpose})"))
    }
}
