//! Flag values, as Go's flag library reads them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use clap::{Arg, ArgAction};
use http::Uri;
use ipnet::IpNet;

const LONGEST: Duration = Duration::from_hours(365 * 24);

/// The value of a flag for which `--flag=` means unset.
///
/// An alias, because clap would take a plain `Option` to mean that the flag may be absent.
pub type OrEmpty<T> = Option<T>;

pub trait GoBoolean {
    /// For `#[arg(...)]`: `--flag` or `--flag=false`, but never `--flag false`.
    fn boolean(self, default: bool) -> Self;
}

impl GoBoolean for Arg {
    fn boolean(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .required(false)
            .value_name("BOOL")
            .value_parser(boolean)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .default_value(if default { "true" } else { "false" })
    }
}

pub fn or_empty<T>(
    parse: fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<OrEmpty<T>, String> + Clone {
    move |text| (!text.is_empty()).then(|| parse(text)).transpose()
}

pub fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("expected true or false".to_owned()),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    text.parse::<kube::core::Duration>()
        .ok()
        .filter(|duration| !duration.is_negative() && text.contains(|c: char| c.is_ascii_digit()))
        .map(Duration::from)
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| "expected a duration of up to a year, such as 15s, 1.5s or 1m30s".to_owned())
}

/// How often something repeats.
pub fn period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|period| !period.is_zero()).ok_or("must be above zero".to_owned())
}

pub fn server_url(text: &str) -> Result<Uri, String> {
    let url = text.parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("https" | "http")))
        .ok_or_else(|| "expected a URL that starts with https:// or http://".to_owned())
}

/// One range, or one of each family.
pub fn cluster_cidrs(text: &str) -> Result<Vec<IpNet>, String> {
    let range = |item: &str| {
        let range = item.trim().parse::<IpNet>().map(|range| range.trunc());
        range.map_err(|_| format!("{item:?} is not a range such as 100.96.0.0/11"))
    };
    let ranges: Vec<_> = text.split(',').map(range).collect::<Result<_, _>>()?;
    match ranges[..] {
        [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)] => Ok(ranges),
        _ => Err("expected one range, or one IPv4 and one IPv6 range".to_owned()),
    }
}

/// `a=1,b=2`. A pair that holds a comma goes in double quotes, unless it is the only one.
pub fn tags(text: &str) -> Result<BTreeMap<String, String>, String> {
    let pairs = match text.matches('=').count() {
        1 => vec![text.trim_matches('"').to_owned()],
        _ => fields(text).ok_or("a quote is not closed")?,
    };
    let tag = |pair: &String| match pair.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err(format!("{pair:?} is not key=value")),
    };
    pairs.iter().map(tag).collect()
}

/// Splits at the commas outside quotes. Inside them, two quotes stand for one.
fn fields(text: &str) -> Option<Vec<String>> {
    let (mut fields, mut field, mut quoted) = (Vec::new(), String::new(), false);
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '"' if quoted && chars.next_if_eq(&'"').is_some() => field.push('"'),
            '"' => quoted = !quoted,
            ',' if !quoted => fields.push(std::mem::take(&mut field)),
            _ => field.push(c),
        }
    }
    fields.push(field);
    (!quoted).then_some(fields)
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use proptest::collection::btree_map;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_go_refuses_as_a_duration_is_refused() {
        for text in ["", "+", "15", "1d", "1 s", "s", "-1s", "1m-30s", "15S", "9999999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        assert!(period("0s").is_err());
    }

    #[test]
    fn two_ranges_must_be_of_different_families() {
        for text in ["10.0.0.0/8,11.0.0.0/8", "10.0.0.0/8,::/0,::/1", "10.0.0.0", "10.0.0.0/8,"] {
            assert!(cluster_cidrs(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_lone_tag_keeps_its_commas_and_a_value_its_equals_signs() {
        let one = |key: &str, value: &str| Ok([(key.to_owned(), value.to_owned())].into());
        assert_eq!(tags("teams=a,b"), one("teams", "a,b"));
        assert_eq!(tags("query=a=b"), one("query", "a=b"));
        for text in ["a", "=1", "a=1,b=2,c", "\"a=1,b=2"] {
            assert!(tags(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_duration_is_the_sum_of_its_parts(h in 0..999u64, m in 0..999u64, ms in 0..999_999u64) {
            let text = format!("{h}h{m}m{}.{:03}s", ms / 1000, ms % 1000);
            let sum = Duration::from_millis((h * 60 + m) * 60_000 + ms);
            prop_assert_eq!(duration(&text), Ok(sum));
        }

        #[test]
        fn a_dual_stack_pair_is_read_in_either_order(
            (v4, v4_length) in (any::<u32>(), 0..=32u8),
            (v6, v6_length) in (any::<u128>(), 0..=128u8),
        ) {
            let v4 = IpNet::new(Ipv4Addr::from(v4).into(), v4_length)?;
            let v6 = IpNet::new(Ipv6Addr::from(v6).into(), v6_length)?;
            for (a, b) in [(v4, v6), (v6, v4)] {
                prop_assert_eq!(cluster_cidrs(&format!("{a},{b}")), Ok(vec![a.trunc(), b.trunc()]));
            }
        }

        #[test]
        fn quoted_tags_are_read_back(given in btree_map("[a-c,\" é]{1,5}", "[a-c,\"= ]{0,5}", 2..5)) {
            let quoted = |(key, value)| format!("\"{}\"", format!("{key}={value}").replace('"', "\"\""));
            let text = given.iter().map(quoted).collect::<Vec<_>>().join(",");
            prop_assert_eq!(tags(&text), Ok(given));
        }

        #[test]
        fn no_text_makes_a_parser_panic(text in "[0-9hmsuµn.,:/=\"+-]{0,30}|\\PC{0,20}") {
            let _ = (period(&text), cluster_cidrs(&text), tags(&text), server_url(&text));
        }
    }
}
