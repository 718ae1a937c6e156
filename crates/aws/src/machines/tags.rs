//! The operator's tags on instances.

use std::time::Duration;

use evenkeel_core::node::Node;
use evenkeel_core::provider::Tagging;
use evenkeel_core::queue::Outcome;
use md5::{Digest, Md5};
use parking_lot::Mutex;

use super::instance_of;
use crate::api::Aws;
use crate::cluster::Cluster;
use crate::gateway::{Cause, Error};
use crate::metrics;
use crate::model::{InstanceId, Tags};

const MARK_LABEL: &str = "k8s.io/cloud-provider-aws";
/// Beyond this age, a Node whose instance EC2 does not know is not waiting for EC2 to catch up.
const YOUNG_NODE: Duration = Duration::from_mins(5);

pub struct Tagger {
    tags: Tags,
    /// The kinds of failure logged since the last success. Each tends to strike every Node.
    logged: Mutex<Vec<(&'static str, Cause)>>,
}

impl Tagger {
    pub fn new(tags: Tags) -> Self {
        Self { tags, logged: Mutex::default() }
    }

    /// The Go controller's digest, so that taking over tags nothing again.
    pub fn mark(&self) -> (&'static str, String) {
        let mut pairs: Vec<_> =
            self.tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
        pairs.sort();
        (MARK_LABEL, hex::encode(Md5::digest(pairs.join(","))))
    }

    pub async fn tag(&self, aws: Aws<'_>, cluster: &Cluster, node: &Node) -> Tagging {
        let Some(id) = instance_of(node, cluster).filter(|_| !self.tags.is_empty()) else {
            return Tagging::NoMachine;
        };
        match aws.create_tags(id.as_ref(), &self.tags).await {
            Ok(()) => {
                tracing::info!(instance = %id, "tag the instance");
                self.logged.lock().clear();
                Tagging::Done
            }
            Err(error) if error.cause == Cause::NotFound && node.age() < YOUNG_NODE => {
                Tagging::Later(Outcome::Failed)
            }
            Err(error) => self.failed(&id, &error),
        }
    }

    pub async fn untag(&self, aws: Aws<'_>, cluster: &Cluster, node: &Node) -> Tagging {
        let Some(id) = instance_of(node, cluster).filter(|_| !self.tags.is_empty()) else {
            return Tagging::NoMachine;
        };
        match aws
            .delete_tags(
                id.as_ref(),
                self.tags.iter().map(|(key, value)| (key, Some(value))).collect::<Vec<_>>(),
            )
            .await
        {
            Ok(()) => {
                tracing::info!(instance = %id, "remove the instance's tags");
                self.logged.lock().clear();
                Tagging::Done
            }
            Err(error) => match self.failed(&id, &error) {
                retry if may_pass(error.cause) => retry,
                // Departed Nodes would pile up for as long as the refusal lasts.
                _ => Tagging::NoMachine,
            },
        }
    }

    fn failed(&self, id: &InstanceId, error: &Error) -> Tagging {
        match error.cause {
            Cause::NotFound => Tagging::NoMachine,
            Cause::Interrupted => Tagging::Later(Outcome::Interrupted),
            _ => {
                metrics::TAGGING_ERRORS.add(&["total_errors", id.as_ref()]);
                let mut logged = self.logged.lock();
                let kind = (error.action.name, error.cause);
                if !logged.contains(&kind) {
                    logged.push(kind);
                    tracing::warn!(instance = %id, %error, "cannot change the instance's tags");
                }
                Tagging::Later(Outcome::Failed)
            }
        }
    }
}

fn may_pass(cause: Cause) -> bool {
    use Cause::{Interrupted, Throttled, Unanswered, Unauthenticated};
    matches!(cause, Interrupted | Throttled | Unanswered | Unauthenticated)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_is_the_go_controllers() {
        let tags = [("b", "2"), ("a", "1")].map(|(key, value)| (key.to_owned(), value.to_owned()));
        assert_eq!(Tagger::new(tags.into()).mark().1, "9dc867b7f2bf1e40160f90e46628512e");
    }
}
