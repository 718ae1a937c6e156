//! STS, which lets anyone assume any role.

use crate::{
    ACCOUNT_ID, Xml,
    account::Account,
    error::Result,
    wire::{Params, fields, unknown_action},
};

/// The access key id that `AssumeRole` hands out: the [`caller`](crate::Call::caller) of calls made in a role.
pub const ASSUMED_ROLE_KEY: &str = "SIMULATEDASSUMEDROLE";

pub(crate) fn apply(account: &Account, action: &str, params: &Params) -> Result<Vec<Xml>> {
    if action != "AssumeRole" {
        return Err(unknown_action(action));
    }
    let arn = params.require("RoleArn")?;
    let (_, role) = arn
        .split_once(":role/")
        .ok_or_else(|| params.invalid("RoleArn", "is not the ARN of a role"))?;
    let session = params.require("RoleSessionName")?;
    let credentials = fields![
        "AccessKeyId" => ASSUMED_ROLE_KEY,
        "SecretAccessKey" => "simulated",
        "SessionToken" => "simulated",
        "Expiration" => "2099-01-01T00:00:00Z",
    ];
    let user = fields![
        "AssumedRoleId" => format!("SIMULATEDROLE:{session}"),
        "Arn" => format!("arn:{}:sts::{ACCOUNT_ID}:assumed-role/{role}/{session}", account.region.partition()),
    ];
    Ok(vec![Xml::node("Credentials", credentials), Xml::node("AssumedRoleUser", user)])
}
