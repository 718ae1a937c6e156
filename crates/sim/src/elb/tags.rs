//! Tags in both ELB APIs. They allow fewer characters than EC2's.

use crate::{
    Xml,
    account::Account,
    error::{Result, ensure},
    snapshot::Tags,
    wire::{Params, fields},
};

/// The existing tags with those of the request's `Tags` list added.
pub(super) fn merged(account: &Account, params: &Params, existing: &Tags) -> Result<Tags> {
    let mut added = Tags::new();
    for tag in params.list("Tags") {
        let (key, value) = (tag.require("Key")?, tag.get("Value").unwrap_or_default());
        for (name, text, limit) in [("Key", key, 128), ("Value", value, 256)] {
            if text.chars().count() > limit
                || !text.chars().all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c))
            {
                return Err(tag.invalid(
                    name,
                    &format!("must be at most {limit} letters, digits, spaces and _.:/=+-@"),
                ));
            }
        }
        ensure!(
            !key.starts_with("aws:"),
            "ValidationError",
            "Tag keys starting with 'aws:' are reserved"
        );
        let repeated = added.insert(key.to_owned(), value.to_owned()).is_some();
        ensure!(!repeated, "DuplicateTagKeys", "The tag key '{key}' was specified more than once");
    }
    let tags: Tags = existing.clone().into_iter().chain(added).collect();
    let quota = account.settings.quotas.tags_per_resource;
    ensure!(tags.len() <= quota, "TooManyTags", "A resource may have at most {quota} tags");
    Ok(tags)
}

/// The tags of a create call. An empty list is refused, though an absent one is fine.
pub(super) fn initial(account: &Account, params: &Params) -> Result<Tags> {
    ensure!(params.raw("Tags").is_none(), "ValidationError", "Tags must have at least one member");
    merged(account, params, &Tags::new())
}

/// The one resource that a tag write may name.
pub(super) fn resource<'a>(params: &Params<'a>, list: &str) -> Result<&'a str> {
    match params.strings(list).as_slice() {
        [one] => Ok(one),
        _ => Err(params.invalid(list, "must name exactly one resource")),
    }
}

/// `DescribeTags` for the resources in `list`, each labelled with the element `label`.
pub(super) fn describe<'a>(
    params: &Params,
    list: &str,
    label: &'static str,
    tags_of: impl Fn(&str) -> Result<&'a Tags>,
) -> Result<Vec<Xml>> {
    params.required_strings(list)?;
    let describe = |id| Ok(fields![label => id, render_pairs("Tags", tags_of(id)?)]);
    let descriptions =
        super::batch(params, list)?.into_iter().map(describe).collect::<Result<Vec<_>>>()?;
    Ok(vec![Xml::members("TagDescriptions", descriptions)])
}

/// Tags and attributes are written alike.
pub(super) fn render_pairs(name: &'static str, pairs: &Tags) -> Xml {
    Xml::members(name, pairs.iter().map(|(key, value)| fields!["Key" => key, "Value" => value]))
}
