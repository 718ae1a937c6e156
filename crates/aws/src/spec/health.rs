//! The health check: a default for the kind and the traffic policy, then the annotations.

use evenkeel_core::service::TrafficPolicy;

use super::annotation::Annotation;
use super::reader::Reader;
use crate::cluster::Cluster;
use crate::model::{HealthCheck, Kind, Protocol};

/// What is asked, and where.
struct Probe {
    protocol: Protocol,
    port: Option<u16>,
    path: Option<String>,
}

const PROBE_ANNOTATIONS: [Annotation; 3] =
    [Annotation::HealthProtocol, Annotation::HealthPort, Annotation::HealthPath];

impl Reader<'_> {
    pub fn health_check(&mut self, cluster: &Cluster, encrypted_backend: bool) -> HealthCheck {
        let Probe { protocol, port, path } = self.probe(cluster, encrypted_backend);
        let (interval, healthy, unhealthy) = match (self.kind, self.service.spec.traffic_policy) {
            (Kind::Classic, _) => (10, 2, 6),
            (Kind::Network, TrafficPolicy::Cluster) => (30, 3, 3),
            (Kind::Network, TrafficPolicy::Local { .. }) => (10, 2, 2),
        };
        let interval = self.seconds(Annotation::HealthInterval, 5..=300).unwrap_or(interval);
        let timeout = self
            .seconds(Annotation::HealthTimeout, 2..=60)
            .or((self.kind == Kind::Classic).then_some(5));
        if let Some(timeout) = timeout.filter(|timeout| *timeout >= interval) {
            let why = format_args!(
                "the timeout ({timeout} s) must be shorter than {} ({interval} s)",
                Annotation::HealthInterval
            );
            self.invalid(Annotation::HealthTimeout, why);
        }
        let mut threshold = |annotation| {
            self.read(annotation, "a number from 2 to 10", |text| text.number(&(2..=10)))
        };
        HealthCheck {
            protocol,
            port,
            path: protocol.is_http().then(|| path.unwrap_or_else(|| "/".to_owned())),
            interval,
            timeout,
            healthy_threshold: threshold(Annotation::HealthyThreshold).unwrap_or(healthy),
            unhealthy_threshold: threshold(Annotation::UnhealthyThreshold).unwrap_or(unhealthy),
        }
    }

    fn probe(&mut self, cluster: &Cluster, encrypted_backend: bool) -> Probe {
        let (spec, classic) = (&self.service.spec, self.kind == Kind::Classic);
        let traffic_port = spec.ports.iter().find_map(|port| port.node_port).filter(|_| classic);
        let http = |port, path: &str| Probe {
            protocol: Protocol::Http,
            port: Some(port),
            path: Some(path.to_owned()),
        };
        let (default, traffic_port) = match (spec.traffic_policy, &cluster.behaviour.shared_probe) {
            (TrafficPolicy::Local { health_check_port }, _) => {
                (http(health_check_port, "/healthz"), traffic_port)
            }
            (TrafficPolicy::Cluster, Some((port, path))) if classic => {
                (http(*port, path), Some(*port))
            }
            (TrafficPolicy::Cluster, Some((port, path))) => {
                for annotation in PROBE_ANNOTATIONS {
                    if self.is_set(annotation) {
                        self.not_applied(
                            annotation,
                            "the cloud config's Shared health probe mode overrides it",
                        );
                    }
                }
                return http(*port, path);
            }
            (TrafficPolicy::Cluster, None) => {
                let protocol = if encrypted_backend { Protocol::Ssl } else { Protocol::Tcp };
                (Probe { protocol, port: traffic_port, path: None }, traffic_port)
            }
        };
        let allowed = if classic { "TCP, SSL, HTTP or HTTPS" } else { "TCP, HTTP or HTTPS" };
        let protocol = self.read(Annotation::HealthProtocol, allowed, |text| {
            Some(Protocol::parse(text.value))
                .filter(|p| p.is_http() || *p == Protocol::Tcp || (classic && *p == Protocol::Ssl))
        });
        let protocol = protocol.unwrap_or(default.protocol);
        let port = self.read(Annotation::HealthPort, "a port number or traffic-port", |text| {
            if text.is("traffic-port") {
                Some(traffic_port)
            } else {
                text.number(&(1..=u16::MAX)).map(Some)
            }
        });
        let path = if protocol.is_http() {
            self.read(Annotation::HealthPath, "a path that starts with /", |text| {
                text.word().filter(|path| path.starts_with('/') && path.len() <= 1024)
            })
        } else {
            if self.is_set(Annotation::HealthPath) {
                self.not_applied(
                    Annotation::HealthPath,
                    format_args!(
                        "a path needs {} set to HTTP or HTTPS",
                        Annotation::HealthProtocol
                    ),
                );
            }
            None
        };
        Probe { protocol, port: port.unwrap_or(default.port), path: path.or(default.path) }
    }
}
