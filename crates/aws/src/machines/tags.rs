//! The operator's tags on instances.

use std::time::Duration;

use evenkeel_core::node::Node;
use evenkeel_core::provider::Tagging;
use evenkeel_core::queue::Outcome;
use md5::{Digest, Md5};

use super::instance_of;
use crate::api::Aws;
use crate::cluster::Cluster;
use crate::gateway::{Cause, Error};
use crate::metrics;
use crate::model::{InstanceId, Tags};

const MARK_LABEL: &str = "k8s.io/cloud-provider-aws";
/// Beyond this age, a Node whose instance EC2 does not know is not waiting for EC2 to catch up.
const YOUNG_NODE: Duration = Duration::from_mins(5);

pub struct Tagger(pub Tags);

impl Tagger {
    /// The Go controller's digest, so that taking over tags nothing again.
    pub fn mark(&self) -> (&'static str, String) {
        let mut pairs: Vec<_> =
            self.0.iter().map(|(key, value)| format!("{key}={value}")).collect();
        pairs.sort();
        (MARK_LABEL, hex::encode(Md5::digest(pairs.join(","))))
    }

    pub async fn tag(&self, aws: Aws<'_>, cluster: &Cluster, node: &Node) -> Tagging {
        let Some(id) = instance_of(node, cluster).filter(|_| !self.0.is_empty()) else {
            return Tagging::NoMachine;
        };
        match aws.create_tags(id.as_ref(), &self.0).await {
            Ok(()) => {
                tracing::info!(instance = %id, "tag the instance");
                Tagging::Done
            }
            Err(error) if error.cause == Cause::NotFound && node.age() < YOUNG_NODE => {
                Tagging::Later(Outcome::Failed)
            }
            Err(error) => failed(&id, &error),
        }
    }

    pub async fn untag(&self, aws: Aws<'_>, cluster: &Cluster, node: &Node) -> Tagging {
        let Some(id) = instance_of(node, cluster).filter(|_| !self.0.is_empty()) else {
            return Tagging::NoMachine;
        };
        match aws
            .delete_tags(
                id.as_ref(),
                self.0.iter().map(|(key, value)| (key, Some(value))).collect::<Vec<_>>(),
            )
            .await
        {
            Ok(()) => {
                tracing::info!(instance = %id, "remove the instance's tags");
                Tagging::Done
            }
            Err(error) => match failed(&id, &error) {
                retry if may_pass(error.cause) => retry,
                // Departed Nodes would pile up for as long as the refusal lasts.
                _ => Tagging::NoMachine,
            },
        }
    }
}

fn may_pass(cause: Cause) -> bool {
    use Cause::{Interrupted, Throttled, Unanswered, Unauthenticated};
    matches!(cause, Interrupted | Throttled | Unanswered | Unauthenticated)
}

fn failed(id: &InstanceId, error: &Error) -> Tagging {
    match error.cause {
        Cause::NotFound => Tagging::NoMachine,
        Cause::Interrupted => Tagging::Later(Outcome::Interrupted),
        _ => {
            metrics::TAGGING_ERRORS.add(&["total_errors", id.as_ref()]);
            tracing::warn!(instance = %id, %error, "cannot change the instance's tags");
            Tagging::Later(Outcome::Failed)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_is_the_go_controllers() {
        let tags = [("b", "2"), ("a", "1")].map(|(key, value)| (key.to_owned(), value.to_owned()));
        assert_eq!(Tagger(tags.into()).mark().1, "9dc867b7f2bf1e40160f90e46628512e");
    }
}
