//! Faults that a test injects, chosen by a matcher or by chance.
//!
//! Matchers see only calls that passed the token buckets and IAM, so a fault is never spent on a throttled call.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use http::StatusCode;
use tokio::sync::{SetOnce, watch};

use crate::{ApiError, Call, Match, throttle};

/// Chances, from 0 to 1, that any one call meets each fault.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RandomFaults {
    pub throttle: f64,
    /// A 500 or 503; the call is not carried out.
    pub server_error: f64,
    /// The call is carried out and its reply is lost.
    pub lost_reply: f64,
}

impl RandomFaults {
    /// The same chance for each of the three.
    pub fn each(chance: f64) -> Self {
        Self { throttle: chance, server_error: chance, lost_reply: chance }
    }
}

/// Keeps matching calls waiting until it is released or dropped.
#[derive(Debug)]
#[must_use = "dropping a hold releases it"]
pub struct Hold(pub(crate) Arc<Gate>);

impl Hold {
    /// Waits until a call is held, and returns the first one.
    pub async fn reached(&self) -> Call {
        self.0.first.wait().await.clone()
    }

    pub fn is_reached(&self) -> bool {
        self.0.first.initialized()
    }

    /// Lets the held calls go on, and holds no more.
    pub fn release(&self) {
        self.0.open();
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.release();
    }
}

#[derive(Debug, Default)]
pub(crate) struct Gate {
    first: SetOnce<Call>,
    open: watch::Sender<bool>,
}

impl Gate {
    fn open(&self) {
        self.open.send_replace(true);
    }

    pub async fn pass(&self, call: &Call) {
        // Only the first call is kept, and the sender outlives the wait.
        let _ = self.first.set(call.clone());
        let _ = self.open.subscribe().wait_for(|open| *open).await;
    }
}

pub(crate) enum Fault {
    HoldBefore(Arc<Gate>),
    HoldReply(Arc<Gate>),
    Fail(ApiError),
    LoseReply,
    Delay(Duration),
}

/// All the faults that strike one call.
#[derive(Default)]
pub(crate) struct Fate {
    pub delay: Duration,
    pub holds_before: Vec<Arc<Gate>>,
    pub failure: Option<ApiError>,
    pub reply_holds: Vec<Arc<Gate>>,
    pub loses_reply: bool,
}

struct Armed {
    matcher: Match,
    fault: Fault,
    matches: usize,
}

pub(crate) struct Faults {
    armed: Vec<Armed>,
    pub random: RandomFaults,
    rng: Rng,
}

impl Faults {
    pub fn new(rng: Rng) -> Self {
        Self { armed: Vec::new(), random: RandomFaults::default(), rng }
    }

    pub fn arm(&mut self, matcher: Match, fault: Fault) {
        self.armed.push(Armed { matcher, fault, matches: 0 });
    }

    pub fn clear(&mut self) {
        self.random = RandomFaults::default();
        for armed in self.armed.drain(..) {
            if let Fault::HoldBefore(gate) | Fault::HoldReply(gate) = armed.fault {
                gate.open();
            }
        }
    }

    pub fn fate_of(&mut self, call: &Call) -> Fate {
        let mut fate = self.random_fate(call);
        for armed in self.armed.iter_mut().filter(|armed| armed.matcher.matches(call)) {
            if armed.matcher.strikes(armed.matches) {
                match &armed.fault {
                    Fault::HoldBefore(gate) => fate.holds_before.push(gate.clone()),
                    Fault::HoldReply(gate) => fate.reply_holds.push(gate.clone()),
                    Fault::Fail(error) => fate.failure = Some(error.clone()),
                    Fault::LoseReply => fate.loses_reply = true,
                    Fault::Delay(delay) => fate.delay += *delay,
                }
            }
            armed.matches += 1;
        }
        fate
    }

    fn random_fate(&mut self, call: &Call) -> Fate {
        let RandomFaults { throttle, server_error, lost_reply } = self.random;
        let roll = self.rng.f64();
        let failure = if roll < throttle {
            throttle::refusal(call.api)
        } else if roll < throttle + server_error / 2.0 {
            ApiError::new("InternalFailure", "An internal error has occurred")
                .with_status(StatusCode::INTERNAL_SERVER_ERROR)
        } else if roll < throttle + server_error {
            ApiError::new("ServiceUnavailable", "The service is unavailable")
                .with_status(StatusCode::SERVICE_UNAVAILABLE)
        } else {
            return Fate {
                loses_reply: roll < throttle + server_error + lost_reply,
                ..Fate::default()
            };
        };
        Fate { failure: Some(failure), ..Fate::default() }
    }
}
