//! The two Elastic Load Balancing APIs, and the rules they share.

pub(crate) mod classic;
mod tags;
pub(crate) mod v2;

use std::collections::BTreeSet;

use crate::{
    ApiError, Xml,
    account::{Account, not_found},
    error::{Result, ensure},
    snapshot::{Scheme, Subnet},
    wire::Params,
};

/// The policy of a secure listener that was given none.
const DEFAULT_SSL_POLICY: &str = "ELBSecurityPolicy-2016-08";
/// The most names or ARNs that one read takes.
const MAX_BATCH: usize = 20;
/// ELB keeps room to scale: it refuses a subnet with fewer free addresses.
const MIN_FREE_ADDRESSES: u32 = 8;

fn empty((): ()) -> Vec<Xml> {
    Vec::new()
}

/// The name of a load balancer or target group.
fn name<'a>(params: &Params<'a>, parameter: &str) -> Result<&'a str> {
    let name = params.require(parameter)?;
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if name.len() > 32 || !plain || name.starts_with('-') || name.ends_with('-') {
        return Err(
            params.invalid(parameter, "must be at most 32 letters, digits and inner hyphens")
        );
    }
    Ok(name)
}

fn batch<'a>(params: &Params<'a>, list: &str) -> Result<Vec<&'a str>> {
    let batch = params.strings(list);
    ensure!(batch.len() <= MAX_BATCH, "ValidationError", "At most {MAX_BATCH} {list} can be given");
    Ok(batch)
}

fn scheme(params: &Params) -> Result<Scheme> {
    Ok(params.parse("Scheme")?.unwrap_or(Scheme::InternetFacing))
}

fn is_ssl_policy(name: &str) -> bool {
    name.starts_with("ELBSecurityPolicy-")
}

fn check_certificate(account: &Account, arn: &str) -> Result<()> {
    let well_formed = match arn.splitn(6, ':').collect::<Vec<_>>().as_slice() {
        ["arn", _, "acm", _, _, resource] => resource.starts_with("certificate/"),
        ["arn", _, "iam", _, _, resource] => resource.starts_with("server-certificate/"),
        _ => false,
    };
    ensure!(well_formed, "ValidationError", "Certificate ARN '{arn}' is not valid");
    ensure!(
        !account.deleted_certificates.contains(arn),
        "CertificateNotFound",
        "Certificate '{arn}' not found"
    );
    Ok(())
}

/// Checks a load balancer's whole set of subnets and returns their VPC. Only those not yet in use need room.
fn check_subnets<'a>(
    account: &Account,
    ids: impl IntoIterator<Item = &'a String>,
    in_use: impl Fn(&str) -> bool,
) -> Result<String> {
    let find = |id: &String| {
        account.subnets.get(id).ok_or_else(|| not_found("SubnetNotFound", "subnet ID", id))
    };
    let subnets = ids.into_iter().map(find).collect::<Result<Vec<_>>>()?;
    let first = subnets
        .first()
        .ok_or_else(|| ApiError::new("ValidationError", "At least one subnet must be specified"))?;
    let mut zones = BTreeSet::new();
    for Subnet { id, vpc_id, zone, free_addresses, .. } in &subnets {
        ensure!(*vpc_id == first.vpc_id, "InvalidSubnet", "The subnets must all be in one VPC");
        ensure!(
            zones.insert(zone),
            "InvalidConfigurationRequest",
            "A load balancer cannot be attached to multiple subnets in the same Availability Zone"
        );
        ensure!(
            in_use(id) || *free_addresses >= MIN_FREE_ADDRESSES,
            "InvalidSubnet",
            "Not enough IP space available in {id}. ELB requires at least {MIN_FREE_ADDRESSES} free IP addresses."
        );
    }
    Ok(first.vpc_id.clone())
}

fn check_groups(account: &Account, vpc_id: &str, ids: &BTreeSet<String>) -> Result<()> {
    let quota = account.settings.quotas.security_groups_per_interface;
    ensure!(
        ids.len() <= quota,
        "InvalidConfigurationRequest",
        "A load balancer may have {quota} security groups"
    );
    for id in ids {
        let usable = account.security_groups.usable(id).is_ok_and(|group| group.vpc_id == vpc_id);
        ensure!(
            usable,
            "InvalidSecurityGroup",
            "Security group '{id}' does not exist in VPC '{vpc_id}'"
        );
    }
    Ok(())
}
