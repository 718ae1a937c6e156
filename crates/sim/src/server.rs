//! The simulator as an HTTP server on a loopback address.

use std::{io, net::SocketAddr};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    serve::ListenerExt,
};
use http::{Request, Response, request::Parts};
use tokio::{net::TcpListener, task::JoinHandle};

use crate::{ReplyLost, Sim};

/// A running server. Dropping it stops it.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    task: JoinHandle<io::Result<()>>,
}

impl Server {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The endpoint of every API and of instance metadata, such as `http://127.0.0.1:4566`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Sim {
    /// Serves HTTP. Port 0 picks a free one. Nothing is authenticated, so only loopback addresses are accepted.
    pub async fn serve(&self, address: SocketAddr) -> io::Result<Server> {
        if !address.ip().is_loopback() {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("{address} is not a loopback address"),
            ));
        }
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        // Nagle's algorithm would add latency that the settings did not ask for.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let router = Router::new().fallback(answer).with_state(self.clone());
        Ok(Server { address, task: tokio::spawn(axum::serve(listener, router).into_future()) })
    }
}

async fn answer(State(sim): State<Sim>, head: Parts, body: Bytes) -> Response<Body> {
    match sim.handle(Request::from_parts(head, body.into())).await {
        Ok(response) => response.map(Body::from),
        // A body that fails makes the server drop the connection.
        Err(lost) => {
            Response::new(Body::from_stream(futures::stream::iter([Err::<Bytes, ReplyLost>(lost)])))
        }
    }
}
