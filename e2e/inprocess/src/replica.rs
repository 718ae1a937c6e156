//! One run of the controller, wired as the binary wires it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use aws_credential_types::Credentials;
use evenkeel_aws::Provider;
use evenkeel_core::Health;
use evenkeel_core::election::{self, Election};
use evenkeel_core::fence::Fence;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::link::Link;
use crate::{Moment, World};

pub const LEASE: &str = "cloud-controller-manager";
pub const LEASE_DURATION: Duration = Duration::from_secs(15);
pub const RENEW_DEADLINE: Duration = Duration::from_secs(10);
pub const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// Dropping a replica crashes it.
pub struct Replica {
    link: Link,
    stop: CancellationToken,
    /// Set once it has begun to lead.
    fence: Arc<Mutex<Option<Fence>>>,
    aws_unreachable: CancellationToken,
    task: JoinHandle<Option<Result<(), election::Error>>>,
}

impl Replica {
    /// `name` is its access key, by which the simulator's log tells replicas apart.
    pub(crate) fn spawn(world: &World, name: &str, elect: bool) -> Self {
        let (controllers, options) = world.flags();
        let (link, stop) = (Link::default(), CancellationToken::new());
        let client = link.kubernetes(world.kube.clone());
        let election = elect.then(|| Election::new(client.clone(), settings(name)).unwrap());
        // With no environment the SDK finds no home folder, and so no profile either.
        let loader = evenkeel_aws::sdk_defaults()
            .empty_test_environment()
            .http_client(link.aws(world.aws.clone()))
            .credentials_provider(Credentials::new(name, "dummy", None, None, "test"));
        let fence = Arc::<Mutex<_>>::default();
        let (shared, stopping) = (fence.clone(), stop.clone());
        let aws_unreachable = CancellationToken::new();
        let alarm = aws_unreachable.clone();
        let lead = async move |fence: Fence| {
            *shared.lock() = Some(fence.clone());
            let provider = Provider::connect(options, loader, fence.clone()).await.unwrap();
            tokio::spawn(provider.unreachable().map(move |()| alarm.cancel()));
            evenkeel_core::run(client, provider, controllers, fence, Health::default(), stopping)
                .await;
        };
        let stopping = stop.clone();
        let run = Box::pin(async move {
            if let Some(election) = election {
                return Box::pin(election.run(&stopping, lead)).await.map(drop);
            }
            Box::pin(lead(Fence::always_open())).await;
            Ok(())
        });
        let task = tokio::spawn(link.cut.clone().run_until_cancelled_owned(run));
        Self { link, stop, fence, aws_unreachable, task }
    }

    /// Whether it believes that it may write.
    pub fn is_leading(&self) -> bool {
        !self.has_crashed() && self.fence.lock().as_ref().is_some_and(Fence::is_open)
    }

    /// Whether the provider has given up on reaching AWS, at which the binary steps down.
    pub fn finds_aws_unreachable(&self) -> bool {
        self.aws_unreachable.is_cancelled()
    }

    pub fn has_crashed(&self) -> bool {
        self.link.cut.is_cancelled()
    }

    /// Crashes it once this many more writes, to AWS or to a Service, have passed.
    pub fn crash_at(&self, writes: usize, moment: Moment) {
        *self.link.fuse.lock() = Some((writes, moment));
    }

    /// Its requests to the API server hang from now on. It still reaches AWS.
    pub fn partition(&self) {
        self.link.partitioned.store(true, Ordering::Relaxed);
    }

    /// What SIGTERM does.
    pub fn signal(&self) {
        self.stop.cancel();
    }

    /// Waits for it to end by itself.
    pub async fn exit(mut self) -> Result<(), election::Error> {
        let exit = tokio::time::timeout(Duration::from_mins(5), &mut self.task).await;
        exit.expect("the controller keeps running").unwrap().expect("the controller was crashed")
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.link.cut.cancel();
        self.task.abort();
    }
}

fn settings(identity: &str) -> election::Settings {
    election::Settings {
        namespace: "kube-system".to_owned(),
        name: LEASE.to_owned(),
        identity: identity.to_owned(),
        lease_duration: LEASE_DURATION,
        renew_deadline: RENEW_DEADLINE,
        retry_period: RETRY_PERIOD,
    }
}
