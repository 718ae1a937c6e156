//! Classic listeners. Only the certificate and the policies change in place.

use super::{balancer, balancer_mut, policies};
use crate::{
    ApiError, Xml,
    account::{Account, not_found},
    elb,
    error::{Result, ensure},
    snapshot::{ClassicListener, ClassicLoadBalancer, Protocol},
    wire::{Params, fields},
};

pub(super) fn create(account: &mut Account, params: &Params) -> Result<()> {
    let mut changed = balancer(account, params)?.clone();
    add(account, params, &mut changed)?;
    balancer_mut(account, params).map(|balancer| *balancer = changed)
}

/// Adds the request's `Listeners`. On an error some may have been added, so callers pass a copy.
pub(super) fn add(
    account: &Account,
    params: &Params,
    balancer: &mut ClassicLoadBalancer,
) -> Result<()> {
    for entry in params.required_list("Listeners")? {
        let (port, mut listener) =
            (entry.required_port("LoadBalancerPort")?, parse(account, &entry)?);
        if let Some(existing) = balancer.listeners.get(&port) {
            ensure!(
                same(existing, &listener),
                "DuplicateListener",
                "A different listener already exists on port {port}"
            );
            continue;
        }
        let mut neighbours = balancer
            .listeners
            .values()
            .filter(|other| other.instance_port == listener.instance_port);
        ensure!(
            neighbours.all(|other| other.instance_protocol == listener.instance_protocol),
            "InvalidConfigurationRequest",
            "Listeners can't talk to InstancePort {} with different protocols",
            listener.instance_port
        );
        if is_secure(listener.protocol) {
            listener.policies.insert(policies::add_default_ssl_policy(balancer));
        }
        balancer.listeners.insert(port, listener);
    }
    let quota = account.settings.quotas.listeners_per_classic;
    ensure!(
        balancer.listeners.len() <= quota,
        "InvalidConfigurationRequest",
        "At most {quota} listeners are allowed"
    );
    Ok(())
}

fn parse(account: &Account, entry: &Params) -> Result<ClassicListener> {
    let protocol = parse_protocol(entry.require("Protocol")?)?;
    let usual = if is_http(protocol) { Protocol::Http } else { Protocol::Tcp };
    let instance_protocol = entry.get("InstanceProtocol").map_or(Ok(usual), parse_protocol)?;
    let same_layer = is_http(protocol) == is_http(instance_protocol);
    ensure!(
        same_layer,
        "ValidationError",
        "A {protocol} listener cannot use instance protocol {instance_protocol}"
    );
    let certificate = entry.owned("SSLCertificateId");
    let fits = certificate.is_some() == is_secure(protocol);
    ensure!(fits, "ValidationError", "Secure listeners, and only those, need an SSLCertificateId");
    if let Some(arn) = &certificate {
        elb::check_certificate(account, arn)?;
    }
    let instance_port = entry.required_port("InstancePort")?;
    Ok(ClassicListener {
        protocol,
        instance_protocol,
        instance_port,
        certificate,
        policies: [].into(),
    })
}

fn parse_protocol(text: &str) -> Result<Protocol> {
    match text.to_uppercase().parse() {
        Ok(protocol @ (Protocol::Tcp | Protocol::Ssl | Protocol::Http | Protocol::Https)) => {
            Ok(protocol)
        }
        _ => Err(ApiError::new(
            "UnsupportedProtocol",
            format!("The protocol '{text}' is not supported"),
        )),
    }
}

fn is_http(protocol: Protocol) -> bool {
    matches!(protocol, Protocol::Http | Protocol::Https)
}

pub(super) fn is_secure(protocol: Protocol) -> bool {
    matches!(protocol, Protocol::Ssl | Protocol::Https)
}

/// Equal but for their policies, which no create call sets.
pub(super) fn same(a: &ClassicListener, b: &ClassicListener) -> bool {
    *a == ClassicListener { policies: a.policies.clone(), ..b.clone() }
}

pub(super) fn delete(account: &mut Account, params: &Params) -> Result<()> {
    let ports = params.required_strings("LoadBalancerPorts")?;
    balancer_mut(account, params)?
        .listeners
        .retain(|port, _| !ports.contains(&port.to_string().as_str()));
    Ok(())
}

pub(super) fn set_certificate(account: &mut Account, params: &Params) -> Result<()> {
    let arn = params.require("SSLCertificateId")?;
    elb::check_certificate(account, arn)?;
    let listener = listener_mut(balancer_mut(account, params)?, params)?;
    ensure!(
        is_secure(listener.protocol),
        "InvalidConfigurationRequest",
        "The listener is neither SSL nor HTTPS"
    );
    listener.certificate = Some(arn.to_owned());
    Ok(())
}

/// The listener on the request's `LoadBalancerPort`.
pub(super) fn listener_mut<'a>(
    balancer: &'a mut ClassicLoadBalancer,
    params: &Params,
) -> Result<&'a mut ClassicListener> {
    let port = params.required_port("LoadBalancerPort")?;
    balancer
        .listeners
        .get_mut(&port)
        .ok_or_else(|| not_found("ListenerNotFound", "listener on port", &port.to_string()))
}

pub(super) fn render(balancer: &ClassicLoadBalancer) -> Xml {
    let descriptions = balancer.listeners.iter().map(|(port, listener)| {
        let settings = fields![
            "Protocol" => listener.protocol,
            "LoadBalancerPort" => port,
            "InstanceProtocol" => listener.instance_protocol,
            "InstancePort" => listener.instance_port,
            Xml::optional("SSLCertificateId", listener.certificate.as_ref()),
        ];
        vec![Xml::node("Listener", settings), Xml::values("PolicyNames", &listener.policies)]
    });
    Xml::members("ListenerDescriptions", descriptions)
}
