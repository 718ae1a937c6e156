//! Paged listings. A token names the last key served, so changes between pages neither repeat nor skip an item.

use super::{Params, Xml};
use crate::error::Result;

const TOKEN_PREFIX: &str = "after/";

pub(crate) struct Paging<'a> {
    size: usize,
    after: Option<&'a str>,
    token_element: &'static str,
}

impl<'a> Paging<'a> {
    /// EC2 pages only when it is given a size.
    pub fn ec2(
        params: &Params<'a>,
        sizes: std::ops::RangeInclusive<usize>,
        short: Option<usize>,
    ) -> Result<Self> {
        let size =
            params.within("MaxResults", sizes)?.map_or(usize::MAX, |size| shorten(size, short));
        Ok(Self { size, after: token(params, "NextToken")?, token_element: "nextToken" })
    }

    pub fn elb(params: &Params<'a>, short: Option<usize>) -> Result<Self> {
        let size = shorten(params.within("PageSize", 1..=400)?.unwrap_or(400), short);
        Ok(Self { size, after: token(params, "Marker")?, token_element: "NextMarker" })
    }

    /// This page of the items, in key order, and the token element if there is another.
    pub fn cut<'t, T>(
        &self,
        mut items: Vec<&'t T>,
        key: impl Fn(&T) -> &str,
    ) -> (Vec<&'t T>, Option<Xml>) {
        items.retain(|item| self.after.is_none_or(|after| key(item) > after));
        items.sort_by(|a, b| key(a).cmp(key(b)));
        items.dedup_by(|a, b| key(a) == key(b));
        let more = items.len() > self.size;
        items.truncate(self.size);
        let token =
            items.last().filter(|_| more).map(|last| format!("{TOKEN_PREFIX}{}", key(last)));
        (items, Xml::optional(self.token_element, token))
    }
}

fn shorten(size: usize, short: Option<usize>) -> usize {
    short.map_or(size, |short| short.clamp(1, size))
}

fn token<'a>(params: &Params<'a>, name: &str) -> Result<Option<&'a str>> {
    let key = |token: &'a str| {
        token.strip_prefix(TOKEN_PREFIX).ok_or_else(|| params.invalid(name, "is not a token"))
    };
    params.get(name).map(key).transpose()
}
