//! One replica's connections to AWS and to the API server. Cutting them is what makes a crash
//! instant: no task of the replica can send anything afterwards, wherever it was spawned.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use axum::Router;
use axum::body::Bytes;
use evenkeel_sim::Sim;
use http::request::Parts;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::ApiServer;

/// When, around a write, a crash comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    BeforeSending,
    /// The write still lands, and nobody hears of it.
    AfterSending,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Link {
    pub cut: CancellationToken,
    /// Requests to the API server hang. Those to AWS still pass.
    pub partitioned: Arc<AtomicBool>,
    /// How many more writes, to AWS or to a Service, pass before the one that crashes.
    pub fuse: Arc<Mutex<Option<(usize, Moment)>>>,
}

impl Link {
    pub fn kubernetes(&self, server: ApiServer) -> kube::Client {
        let link = self.clone();
        let answer = move |request: Parts, body: Bytes| async move {
            if link.partitioned.load(Ordering::Relaxed) {
                pending::<()>().await;
            }
            let is_write = request.uri.path().ends_with("/status");
            link.carry(is_write, async { server.answer(&request, &body) }).await
        };
        kube::Client::new(Router::new().fallback(answer), "default")
    }

    pub fn aws(&self, sim: Sim) -> SharedHttpClient {
        let connector = SharedHttpConnector::new(ToSimulator(self.clone(), sim));
        http_client_fn(move |_, _| connector.clone())
    }

    async fn carry<T>(&self, is_write: bool, exchange: impl Future<Output = T>) -> T {
        let crash = if is_write { self.burn_fuse() } else { None };
        let is_sent = !self.cut.is_cancelled() && crash != Some(Moment::BeforeSending);
        if crash.is_some() {
            self.cut.cancel();
        }
        if is_sent {
            let reply = exchange.await;
            if !self.cut.is_cancelled() {
                return reply;
            }
        }
        pending().await
    }

    fn burn_fuse(&self) -> Option<Moment> {
        let mut fuse = self.fuse.lock();
        let (left, moment) = fuse.take()?;
        *fuse = left.checked_sub(1).map(|left| (left, moment));
        fuse.is_none().then_some(moment)
    }
}

#[derive(Clone, Debug)]
struct ToSimulator(Link, Sim);

impl HttpConnector for ToSimulator {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let Self(link, sim) = self.clone();
        let request = request.try_into_http1x().unwrap().map(|body| body.bytes().unwrap().to_vec());
        let is_read = form_urlencoded::parse(request.body())
            .any(|(name, value)| name == "Action" && value.starts_with("Describe"));
        HttpConnectorFuture::new(async move {
            let reply = link.carry(!is_read, sim.handle(request)).await;
            let reply = reply.map_err(|lost| ConnectorError::io(lost.into()))?;
            Ok(HttpResponse::try_from(reply.map(SdkBody::from)).unwrap())
        })
    }
}
