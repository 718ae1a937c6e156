//! Instance metadata for one instance, with or without an IMDSv2 token. It offers no credentials.

use http::{Method, Request, Response, StatusCode};

use crate::{ACCOUNT_ID, account::Account, snapshot::Instance, wire::CREATED};

pub(crate) const ROOT: &str = "/latest/";
const TOKEN: &str = "simulated-token";
const TOKEN_HEADER: &str = "x-aws-ec2-metadata-token";
const TTL_HEADER: &str = "x-aws-ec2-metadata-token-ttl-seconds";

#[derive(Default)]
pub(crate) struct Metadata {
    pub instance_id: Option<String>,
    pub requests: usize,
}

impl Metadata {
    pub fn answer(&mut self, account: &Account, request: &Request<Vec<u8>>) -> Response<Vec<u8>> {
        self.requests += 1;
        let (status, body) = match self.content(account, request) {
            Ok(body) => (StatusCode::OK, body),
            Err(status) => (status, String::new()),
        };
        let mut response = Response::new(body.into_bytes());
        *response.status_mut() = status;
        if let Some(ttl) = request.headers().get(TTL_HEADER) {
            response.headers_mut().insert(TTL_HEADER, ttl.clone());
        }
        response
    }

    fn content(&self, account: &Account, request: &Request<Vec<u8>>) -> Result<String, StatusCode> {
        let instance = self.instance_id.as_ref().and_then(|id| account.instances.live.get(id));
        let instance = instance.ok_or(StatusCode::NOT_FOUND)?;
        let path = request.uri().path().trim_start_matches(ROOT).trim_end_matches('/');
        let headers = request.headers();
        match (request.method(), path) {
            (&Method::PUT, "api/token") if headers.contains_key(TTL_HEADER) => Ok(TOKEN.to_owned()),
            (&Method::PUT, "api/token") => Err(StatusCode::BAD_REQUEST),
            _ if headers.get(TOKEN_HEADER).is_some_and(|token| token != TOKEN) => {
                Err(StatusCode::UNAUTHORIZED)
            }
            (&Method::GET, "dynamic/instance-identity/document") => Ok(identity(account, instance)),
            (&Method::GET, _) => path
                .strip_prefix("meta-data/")
                .and_then(|key| value(account, instance, key))
                .ok_or(StatusCode::NOT_FOUND),
            _ => Err(StatusCode::METHOD_NOT_ALLOWED),
        }
    }
}

fn value(account: &Account, instance: &Instance, key: &str) -> Option<String> {
    if let Some(key) = key.strip_prefix(&format!("network/interfaces/macs/{}/", instance.mac)) {
        return match key {
            "vpc-id" => Some(instance.vpc_id.clone()),
            "subnet-id" => Some(instance.subnet_id.clone()),
            "interface-id" => Some(instance.interface_id.clone()),
            "device-number" => Some("0".to_owned()),
            "local-ipv4s" => Some(instance.private_ip.to_string()),
            _ => None,
        };
    }
    Some(match key {
        "instance-id" => instance.id.clone(),
        "instance-type" => instance.instance_type.clone(),
        "hostname" | "local-hostname" => instance.private_dns_name.clone(),
        "local-ipv4" => instance.private_ip.to_string(),
        "public-ipv4" => instance.public_ip?.to_string(),
        "mac" => instance.mac.clone(),
        "network/interfaces/macs" => format!("{}/", instance.mac),
        "placement/region" => account.region.name.clone(),
        "placement/availability-zone" => instance.zone.clone(),
        "placement/availability-zone-id" => account.region.zone_id(&instance.zone).to_owned(),
        _ => return None,
    })
}

fn identity(account: &Account, instance: &Instance) -> String {
    let document = serde_json::json!({
        "accountId": ACCOUNT_ID,
        "architecture": "x86_64",
        "availabilityZone": instance.zone,
        "instanceId": instance.id,
        "instanceType": instance.instance_type,
        "pendingTime": CREATED,
        "privateIp": instance.private_ip,
        "region": account.region.name,
        "version": "2017-09-30",
    });
    document.to_string()
}
