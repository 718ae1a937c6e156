//! AWS's token buckets. A throttled call costs nothing; any other costs a token, even if it then fails.

use std::collections::BTreeMap;

use http::StatusCode;
use tokio::time::Instant;

use crate::{Api, ApiError, Bucket, Buckets, Call};

/// Keeps rounding from throttling a caller that waited exactly long enough.
const TOLERANCE: f64 = 1e-6;

#[derive(Default)]
pub(crate) struct Throttle {
    levels: BTreeMap<(Api, String), Level>,
}

#[derive(Clone, Copy)]
struct Level {
    tokens: f64,
    at: Instant,
}

impl Throttle {
    pub fn take(&mut self, buckets: &Buckets, call: &Call) -> Result<(), ApiError> {
        let now = Instant::now();
        let mut after = Vec::new();
        for (name, bucket) in charges(buckets, call) {
            let key = (call.api, name);
            let size = f64::from(bucket.size);
            let refilled = |level: &Level| {
                level.tokens + (now - level.at).as_secs_f64() * bucket.refill_per_second
            };
            let tokens = self.levels.get(&key).map_or(size, refilled).min(size) - 1.0;
            if tokens < -TOLERANCE {
                return Err(refusal(call.api));
            }
            after.push((key, Level { tokens, at: now }));
        }
        self.levels.extend(after);
        Ok(())
    }
}

pub(crate) fn refusal(api: Api) -> ApiError {
    match api {
        Api::Ec2 => ApiError::new("RequestLimitExceeded", "Request limit exceeded.")
            .with_status(StatusCode::SERVICE_UNAVAILABLE),
        Api::Elb | Api::ElbV2 | Api::Sts => ApiError::new("Throttling", "Rate exceeded"),
    }
}

/// The buckets that a call draws on, by name within its API.
fn charges(buckets: &Buckets, call: &Call) -> Vec<(String, Bucket)> {
    match call.api {
        Api::Ec2 => vec![ec2_charge(buckets, call)],
        Api::Elb | Api::ElbV2 => {
            let account = buckets.elb_account.map(|bucket| ("account", bucket));
            account
                .into_iter()
                .chain([elb_charge(buckets, call)])
                .map(|(name, b)| (name.to_owned(), b))
                .collect()
        }
        Api::Sts => Vec::new(),
    }
}

fn elb_charge(buckets: &Buckets, call: &Call) -> (&'static str, Bucket) {
    match call.action.as_str() {
        "CreateLoadBalancer"
        | "SetSubnets"
        | "AttachLoadBalancerToSubnets"
        | "DetachLoadBalancerFromSubnets" => ("intensive", buckets.elb_intensive),
        action if action.starts_with("Register") || action.starts_with("Deregister") => {
            ("registration", buckets.elb_registration)
        }
        _ if call.is_write => ("write", buckets.elb_write),
        _ => ("read", buckets.elb_read),
    }
}

fn ec2_charge(buckets: &Buckets, call: &Call) -> (String, Bucket) {
    let action = call.action.clone();
    match action.as_str() {
        "DescribeInstances" | "DescribeSecurityGroups" | "DescribeNetworkInterfaces"
            if call.params.values().all(String::is_empty) =>
        {
            (format!("{action}, unfiltered"), buckets.ec2_unfiltered_read)
        }
        "CreateTags" | "DeleteTags" => (action, buckets.ec2_tags),
        _ if call.is_write => (action, buckets.ec2_write),
        _ => (action, buckets.ec2_read),
    }
}
