//! Classic policies: TLS negotiation on listeners, and the proxy protocol on instance ports.

use std::collections::BTreeSet;

use super::{balancer_mut, listeners};
use crate::{
    ApiError, Xml,
    account::{Account, not_found},
    elb::{self, DEFAULT_SSL_POLICY},
    error::{Result, ensure},
    snapshot::{Attributes, ClassicLoadBalancer, Policy},
    wire::{Params, fields},
};

const SSL_NEGOTIATION: &str = "SSLNegotiationPolicyType";
const PROXY_PROTOCOL: &str = "ProxyProtocolPolicyType";
const REFERENCE: &str = "Reference-Security-Policy";

/// Returns the policy's name.
pub(super) fn add_default_ssl_policy(balancer: &mut ClassicLoadBalancer) -> String {
    let attributes = [(REFERENCE.to_owned(), DEFAULT_SSL_POLICY.to_owned())].into();
    let policy = Policy { type_name: SSL_NEGOTIATION.to_owned(), attributes };
    balancer.policies.entry(DEFAULT_SSL_POLICY.to_owned()).or_insert(policy);
    DEFAULT_SSL_POLICY.to_owned()
}

/// An identical repeat succeeds: the Go controller sends one on every sync.
pub(super) fn create(account: &mut Account, params: &Params) -> Result<()> {
    let name = params.require("PolicyName")?;
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(params.invalid("PolicyName", "may have only letters, digits and hyphens"));
    }
    let policy = parse(params)?;
    let quota = account.settings.quotas.policies_per_classic;
    let policies = &mut balancer_mut(account, params)?.policies;
    if let Some(existing) = policies.get(name) {
        ensure!(
            *existing == policy,
            "DuplicatePolicyName",
            "A different policy named {name} already exists"
        );
        return Ok(());
    }
    ensure!(policies.len() < quota, "TooManyPolicies", "A load balancer may have {quota} policies");
    policies.insert(name.to_owned(), policy);
    Ok(())
}

fn parse(params: &Params) -> Result<Policy> {
    let type_name = params.require("PolicyTypeName")?;
    if ![SSL_NEGOTIATION, PROXY_PROTOCOL].contains(&type_name) {
        return Err(not_found("PolicyTypeNotFound", "policy type", type_name));
    }
    let pair = |it: &Params| {
        Ok((it.require("AttributeName")?.to_owned(), it.require("AttributeValue")?.to_owned()))
    };
    let attributes: Attributes =
        params.list("PolicyAttributes").iter().map(pair).collect::<Result<_>>()?;
    if let Some(reference) =
        attributes.get(REFERENCE).filter(|reference| !elb::is_ssl_policy(reference))
    {
        return Err(ApiError::new(
            "InvalidConfigurationRequest",
            format!("{reference} is not a predefined policy"),
        ));
    }
    Ok(Policy { type_name: type_name.to_owned(), attributes })
}

pub(super) fn describe(account: &Account, params: &Params) -> Result<Vec<Xml>> {
    let balancer = account.classic.seen(params.require("LoadBalancerName")?)?;
    let mut names: Vec<_> = params.collect("PolicyNames");
    if names.is_empty() {
        names.extend(balancer.policies.keys().cloned());
    }
    let describe = |name: &String| {
        let policy = policy(balancer, name)?;
        let attributes = policy
            .attributes
            .iter()
            .map(|(k, v)| fields!["AttributeName" => k, "AttributeValue" => v]);
        let attributes = Xml::members("PolicyAttributeDescriptions", attributes);
        Ok(fields!["PolicyName" => name, "PolicyTypeName" => &policy.type_name, attributes])
    };
    Ok(vec![Xml::members(
        "PolicyDescriptions",
        names.iter().map(describe).collect::<Result<Vec<_>>>()?,
    )])
}

pub(super) fn set_of_listener(account: &mut Account, params: &Params) -> Result<()> {
    let balancer = balancer_mut(account, params)?;
    let names = chosen(balancer, params, SSL_NEGOTIATION)?;
    let listener = listeners::listener_mut(balancer, params)?;
    let room = usize::from(listeners::is_secure(listener.protocol));
    ensure!(
        names.len() <= room,
        "InvalidConfigurationRequest",
        "This listener takes {room} SSL negotiation policies"
    );
    listener.policies = names;
    Ok(())
}

/// The port needs no listener, and keeps its policies when its listener goes.
pub(super) fn set_for_backend(account: &mut Account, params: &Params) -> Result<()> {
    let balancer = balancer_mut(account, params)?;
    let names = chosen(balancer, params, PROXY_PROTOCOL)?;
    balancer.backend_policies.insert(params.required_port("InstancePort")?, names);
    balancer.backend_policies.retain(|_, names| !names.is_empty());
    Ok(())
}

fn chosen(
    balancer: &ClassicLoadBalancer,
    params: &Params,
    type_name: &str,
) -> Result<BTreeSet<String>> {
    let names: BTreeSet<_> = params.collect("PolicyNames");
    for name in &names {
        let fits = policy(balancer, name)?.type_name == type_name;
        ensure!(fits, "InvalidConfigurationRequest", "The policy {name} is not a {type_name}");
    }
    Ok(names)
}

fn policy<'a>(balancer: &'a ClassicLoadBalancer, name: &str) -> Result<&'a Policy> {
    balancer.policies.get(name).ok_or_else(|| not_found("PolicyNotFound", "policy", name))
}

/// The part of `DescribeLoadBalancers` that concerns policies.
pub(super) fn render_summary(balancer: &ClassicLoadBalancer) -> Vec<Xml> {
    let kinds = vec![
        Xml::members("AppCookieStickinessPolicies", []),
        Xml::members("LBCookieStickinessPolicies", []),
        Xml::values("OtherPolicies", balancer.policies.keys()),
    ];
    let backends = balancer.backend_policies.iter();
    let backends = backends
        .map(|(port, names)| fields!["InstancePort" => port, Xml::values("PolicyNames", names)]);
    vec![Xml::node("Policies", kinds), Xml::members("BackendServerDescriptions", backends)]
}
