//! The gate that every write to Kubernetes passes, the Lease aside.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use kube::core::Status;
use tokio::sync::Semaphore;

use crate::fence::Fence;

/// Turns are unbounded, so this is what keeps a burst of Services from flooding the API server.
const MAX_IN_FLIGHT: usize = 16;
/// The client has no read timeout of its own, since watches need none.
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("no longer the leader")]
    Fenced,
    #[error("the API server did not answer within {} s", DEADLINE.as_secs())]
    TimedOut,
    #[error(transparent)]
    Api(#[from] kube::Error),
}

impl WriteError {
    /// The object is gone or has changed. The watch will bring what is true now.
    pub fn is_outdated(&self) -> bool {
        self.is_gone() || self.status().is_some_and(Status::is_conflict)
    }

    /// The object no longer exists, or another has taken its name.
    pub fn is_gone(&self) -> bool {
        self.status()
            .is_some_and(|status| status.is_not_found() || status.message.contains("metadata.uid"))
    }

    fn status(&self) -> Option<&Status> {
        if let Self::Api(kube::Error::Api(status)) = self { Some(status) } else { None }
    }
}

#[derive(Clone)]
pub(crate) struct Writer {
    client: Client,
    fence: Fence,
    slots: Arc<Semaphore>,
}

impl Writer {
    pub fn new(client: Client, fence: Fence) -> Self {
        Self { client, fence, slots: Arc::new(Semaphore::new(MAX_IN_FLIGHT)) }
    }

    pub async fn send<T, F>(&self, write: impl FnOnce(Client) -> F) -> Result<T, WriteError>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let _slot = self.slots.acquire().await;
        if !self.fence.is_open() {
            return Err(WriteError::Fenced);
        }
        let reply = tokio::time::timeout(DEADLINE, Box::pin(write(self.client.clone()))).await;
        Ok(reply.map_err(|_| WriteError::TimedOut)??)
    }
}
