//! Typed access to a request's flattened parameters, such as `Targets.member.2.Port`.

use std::{
    collections::BTreeMap,
    fmt::Display,
    ops::{Bound, RangeInclusive},
    str::FromStr,
};

use crate::{Api, ApiError, error::Result};

/// The parameters under one prefix. An empty value counts as absent, except in [`Params::raw`].
#[derive(Clone)]
pub(crate) struct Params<'a> {
    api: Api,
    all: &'a BTreeMap<String, String>,
    /// Empty, or ends in a dot.
    prefix: String,
}

impl<'a> Params<'a> {
    pub fn new(api: Api, all: &'a BTreeMap<String, String>) -> Self {
        Self { api, all, prefix: String::new() }
    }

    pub fn raw(&self, name: &str) -> Option<&'a str> {
        self.all.get(&format!("{}{name}", self.prefix)).map(String::as_str)
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    pub fn owned(&self, name: &str) -> Option<String> {
        self.get(name).map(str::to_owned)
    }

    pub fn require(&self, name: &str) -> Result<&'a str> {
        self.get(name).ok_or_else(|| self.missing(name))
    }

    pub fn parse<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.get(name)
            .map(|text| text.parse().map_err(|_| self.invalid(name, "is malformed or not allowed")))
            .transpose()
    }

    pub fn parse_required<T: FromStr>(&self, name: &str) -> Result<T> {
        self.parse(name)?.ok_or_else(|| self.missing(name))
    }

    pub fn within<T: FromStr + PartialOrd + Display>(
        &self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        match self.parse(name)? {
            Some(value) if !range.contains(&value) => {
                Err(self
                    .invalid(name, &format!("must be from {} to {}", range.start(), range.end())))
            }
            value => Ok(value),
        }
    }

    pub fn port(&self, name: &str) -> Result<Option<u16>> {
        self.within(name, 1..=u16::MAX)
    }

    pub fn required_port(&self, name: &str) -> Result<u16> {
        self.port(name)?.ok_or_else(|| self.missing(name))
    }

    /// The structure of this name, if any of its fields was given.
    pub fn child(&self, name: &str) -> Option<Self> {
        let prefix = format!("{}{name}.", self.prefix);
        let (first, _) = self
            .all
            .range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded))
            .next()?;
        first.starts_with(&prefix).then_some(Self { prefix, ..*self })
    }

    /// A list of structures.
    pub fn list(&self, name: &str) -> Vec<Self> {
        self.entry_names(name).map_while(|entry| self.child(&entry)).collect()
    }

    pub fn required_list(&self, name: &str) -> Result<Vec<Self>> {
        Some(self.list(name)).filter(|list| !list.is_empty()).ok_or_else(|| self.missing(name))
    }

    /// A list of plain values.
    pub fn strings(&self, name: &str) -> Vec<&'a str> {
        self.entry_names(name).map_while(|entry| self.raw(&entry)).collect()
    }

    pub fn required_strings(&self, name: &str) -> Result<Vec<&'a str>> {
        Some(self.strings(name)).filter(|list| !list.is_empty()).ok_or_else(|| self.missing(name))
    }

    /// A list of plain values, as a collection of owned ones.
    pub fn collect<C: FromIterator<String>>(&self, name: &str) -> C {
        self.strings(name).into_iter().map(str::to_owned).collect()
    }

    fn entry_names(&self, list: &str) -> impl Iterator<Item = String> {
        let infix = if self.api == Api::Ec2 { "" } else { ".member" };
        (1..=self.all.len()).map(move |index| format!("{list}{infix}.{index}"))
    }

    pub fn missing(&self, name: &str) -> ApiError {
        let code = if self.api == Api::Ec2 { "MissingParameter" } else { "ValidationError" };
        ApiError::new(code, format!("The request must contain the parameter {}{name}", self.prefix))
    }

    pub fn invalid(&self, name: &str, reason: &str) -> ApiError {
        let code = if self.api == Api::Ec2 { "InvalidParameterValue" } else { "ValidationError" };
        let value = self.raw(name).unwrap_or_default();
        ApiError::new(code, format!("Value '{value}' for parameter {}{name} {reason}", self.prefix))
    }
}
