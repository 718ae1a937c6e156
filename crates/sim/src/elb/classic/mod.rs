//! The Classic ELB API.

mod attributes;
mod balancers;
mod listeners;
mod policies;

use http::StatusCode;

use super::{empty, tags};
use crate::{
    Xml,
    account::Account,
    error::Result,
    snapshot::ClassicLoadBalancer,
    wire::{Params, unknown_action},
};

pub(crate) fn apply(account: &mut Account, action: &str, params: &Params) -> Result<Vec<Xml>> {
    let result = match action {
        "CreateLoadBalancer" => balancers::create(account, params),
        "DeleteLoadBalancer" => balancers::delete(account, params).map(empty),
        "DescribeLoadBalancers" => balancers::describe(account, params),
        "AttachLoadBalancerToSubnets" => balancers::attach_subnets(account, params),
        "DetachLoadBalancerFromSubnets" => balancers::detach_subnets(account, params),
        "ApplySecurityGroupsToLoadBalancer" => balancers::apply_groups(account, params),
        "RegisterInstancesWithLoadBalancer" => balancers::register(account, params),
        "DeregisterInstancesFromLoadBalancer" => balancers::deregister(account, params),
        "ConfigureHealthCheck" => attributes::configure_health_check(account, params),
        "DescribeLoadBalancerAttributes" => attributes::describe(account, params),
        "ModifyLoadBalancerAttributes" => attributes::modify(account, params),
        "CreateLoadBalancerListeners" => listeners::create(account, params).map(empty),
        "DeleteLoadBalancerListeners" => listeners::delete(account, params).map(empty),
        "SetLoadBalancerListenerSSLCertificate" => {
            listeners::set_certificate(account, params).map(empty)
        }
        "CreateLoadBalancerPolicy" => policies::create(account, params).map(empty),
        "DescribeLoadBalancerPolicies" => policies::describe(account, params),
        "SetLoadBalancerPoliciesOfListener" => {
            policies::set_of_listener(account, params).map(empty)
        }
        "SetLoadBalancerPoliciesForBackendServer" => {
            policies::set_for_backend(account, params).map(empty)
        }
        "AddTags" => add_tags(account, params).map(empty),
        "RemoveTags" => remove_tags(account, params).map(empty),
        "DescribeTags" => tags::describe(params, "LoadBalancerNames", "LoadBalancerName", |name| {
            Ok(&account.classic.seen(name)?.tags)
        }),
        _ => Err(unknown_action(action)),
    };
    result.map_err(|error| match error.code.as_str() {
        "InvalidConfigurationRequest" => error.with_status(StatusCode::CONFLICT),
        _ => error,
    })
}

/// The load balancer that a write names.
fn balancer<'a>(account: &'a Account, params: &Params) -> Result<&'a ClassicLoadBalancer> {
    account.classic.usable(params.require("LoadBalancerName")?)
}

fn balancer_mut<'a>(
    account: &'a mut Account,
    params: &Params,
) -> Result<&'a mut ClassicLoadBalancer> {
    account.classic.usable_mut(params.require("LoadBalancerName")?)
}

fn add_tags(account: &mut Account, params: &Params) -> Result<()> {
    let name = tags::resource(params, "LoadBalancerNames")?;
    params.required_list("Tags")?;
    let tags = tags::merged(account, params, &account.classic.usable(name)?.tags)?;
    account.classic.usable_mut(name).map(|balancer| balancer.tags = tags)
}

fn remove_tags(account: &mut Account, params: &Params) -> Result<()> {
    let keys = params
        .required_list("Tags")?
        .iter()
        .map(|tag| tag.require("Key"))
        .collect::<Result<Vec<_>>>()?;
    let balancer = account.classic.usable_mut(tags::resource(params, "LoadBalancerNames")?)?;
    balancer.tags.retain(|key, _| !keys.contains(&key.as_str()));
    Ok(())
}
