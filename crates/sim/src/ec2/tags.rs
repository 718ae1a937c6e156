//! Tags on EC2 resources.

use crate::{
    ApiError, Xml,
    account::{Account, not_found},
    error::{Result, ensure},
    snapshot::Tags,
    wire::{Params, fields},
};

pub(super) fn create(account: &mut Account, params: &Params) -> Result<()> {
    params.required_list("Tag")?;
    let added = parse(params)?;
    retag(account, params, |tags| tags.extend(added.clone()))
}

/// With no tags given, it removes all. A tag given with a value goes only if it has that value.
pub(super) fn delete(account: &mut Account, params: &Params) -> Result<()> {
    let given = params.list("Tag");
    let is_given = |key: &str, value: &str| {
        given.iter().any(|tag| {
            tag.get("Key") == Some(key) && tag.raw("Value").is_none_or(|wanted| wanted == value)
        })
    };
    retag(account, params, |tags| {
        tags.retain(|key, value| !given.is_empty() && !is_given(key, value));
    })
}

fn retag(account: &mut Account, params: &Params, change: impl Fn(&mut Tags)) -> Result<()> {
    let mut changed = Vec::new();
    for id in params.required_strings("ResourceId")? {
        let mut tags = tags_of(account, id)?.clone();
        change(&mut tags);
        check_quota(account, &tags)?;
        changed.push((id, tags));
    }
    changed.into_iter().try_for_each(|(id, tags)| tags_of(account, id).map(|stored| *stored = tags))
}

fn tags_of<'a>(account: &'a mut Account, id: &str) -> Result<&'a mut Tags> {
    match id.split_once('-').map(|(kind, _)| kind) {
        Some("i") => Ok(&mut account.instances.usable_mut(id)?.tags),
        Some("sg") => Ok(&mut account.security_groups.usable_mut(id)?.tags),
        Some("subnet") => {
            let subnet = account.subnets.get_mut(id);
            Ok(&mut subnet
                .ok_or_else(|| not_found("InvalidSubnetID.NotFound", "subnet ID", id))?
                .tags)
        }
        Some("rtb") => Ok(&mut super::routes::table(account, id)?.tags),
        _ => Err(ApiError::new("InvalidID", format!("The ID '{id}' is not valid"))),
    }
}

/// Reads the `Tag` list.
pub(super) fn parse(params: &Params) -> Result<Tags> {
    let mut tags = Tags::new();
    for tag in params.list("Tag") {
        let (key, value) = (tag.require("Key")?, tag.get("Value").unwrap_or_default());
        ensure!(
            key.chars().count() <= 128,
            "InvalidParameterValue",
            "Tag key '{key}' exceeds 128 characters"
        );
        ensure!(
            value.chars().count() <= 256,
            "InvalidParameterValue",
            "The value of '{key}' exceeds 256 characters"
        );
        ensure!(
            !key.starts_with("aws:"),
            "InvalidParameterValue",
            "Tag keys starting with 'aws:' are reserved"
        );
        let repeated = tags.insert(key.to_owned(), value.to_owned()).is_some();
        ensure!(!repeated, "InvalidParameterValue", "Duplicate tag key '{key}' specified");
    }
    Ok(tags)
}

pub(super) fn check_quota(account: &Account, tags: &Tags) -> Result<()> {
    let quota = account.settings.quotas.tags_per_resource;
    ensure!(tags.len() <= quota, "TagLimitExceeded", "A resource may have at most {quota} tags");
    Ok(())
}

/// EC2 leaves the element out when there are no tags.
pub(super) fn render(tags: &Tags) -> Option<Xml> {
    let items = tags.iter().map(|(key, value)| fields!["key" => key, "value" => value]);
    (!tags.is_empty()).then(|| Xml::items("tagSet", items))
}
