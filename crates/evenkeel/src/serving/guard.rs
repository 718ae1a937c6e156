//! Who may read metrics. The API server says whose a token is, then whether that user may.
//!
//! Verdicts are remembered briefly, by the token's digest. A failure to get one admits nobody.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::flags::ServingFlags;
use crate::kubernetes::Clients;
use crate::permissions::{self, Need};

pub const PATH: &str = "/metrics";

const MAX_REMEMBERED: usize = 256;
/// A stream of invented tokens must not become a flood at the API server.
const MAX_IN_FLIGHT: usize = 4;
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    Unidentified,
    Forbidden,
}

pub struct Guard {
    open_to_all: bool,
    authentication: Client,
    authorisation: Client,
    token_ttl: Duration,
    allowed_ttl: Duration,
    forbidden_ttl: Duration,
    slots: Semaphore,
    memory: Mutex<Memory>,
}

impl Guard {
    pub async fn new(flags: &ServingFlags, clients: &Clients) -> Result<Self> {
        Ok(Self {
            open_to_all: flags.authorization_always_allow_paths.iter().any(|it| covers(it, PATH)),
            authentication: clients.delegate(flags.authentication_kubeconfig.as_deref()).await?,
            authorisation: clients.delegate(flags.authorization_kubeconfig.as_deref()).await?,
            token_ttl: flags.token_ttl,
            allowed_ttl: flags.allowed_ttl,
            forbidden_ttl: flags.forbidden_ttl,
            slots: Semaphore::new(MAX_IN_FLIGHT),
            memory: Mutex::default(),
        })
    }

    pub fn needs(&self) -> Vec<Need> {
        if self.open_to_all {
            return Vec::new();
        }
        permissions::of_serving(&self.authentication, &self.authorisation).into()
    }

    pub(super) async fn judge(&self, headers: &HeaderMap) -> Result<Verdict> {
        if self.open_to_all {
            return Ok(Verdict::Allowed);
        }
        let Some(token) = bearer_token(headers) else { return Ok(Verdict::Unidentified) };
        let digest = Sha256::digest(token).into();
        if let Some(verdict) = self.memory.lock().recall(&digest) {
            return Ok(verdict);
        }
        let verdict = timeout(DEADLINE, Box::pin(self.review(token))).await??;
        let ttl = match verdict {
            Verdict::Allowed => self.token_ttl.min(self.allowed_ttl),
            Verdict::Forbidden => self.token_ttl.min(self.forbidden_ttl),
            Verdict::Unidentified => self.token_ttl,
        };
        self.memory.lock().remember(digest, verdict, ttl);
        Ok(verdict)
    }

    async fn review(&self, token: &str) -> Result<Verdict> {
        let _slot = self.slots.acquire().await?;
        let Some(user) = self.identify(token).await? else { return Ok(Verdict::Unidentified) };
        let UserInfo { username, uid, groups, extra } = user;
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some(PATH.to_owned()),
                verb: Some("get".to_owned()),
            }),
            resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let api = Api::all(self.authorisation.clone());
        let status = api.create(&PostParams::default(), &review).await?.status;
        Ok(if status.is_some_and(|it| it.allowed) { Verdict::Allowed } else { Verdict::Forbidden })
    }

    async fn identify(&self, token: &str) -> Result<Option<UserInfo>> {
        let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences: None };
        let review = TokenReview { spec, ..Default::default() };
        let api = Api::all(self.authentication.clone());
        let status = api.create(&PostParams::default(), &review).await?.status;
        Ok(status.filter(|it| it.authenticated == Some(true)).and_then(|it| it.user))
    }
}

/// The leading slash is optional, as in Go.
fn covers(pattern: &str, path: &str) -> bool {
    let (pattern, path) = (pattern.trim_start_matches('/'), path.trim_start_matches('/'));
    pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix))
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

#[derive(Default)]
struct Memory(HashMap<[u8; 32], (Verdict, Instant)>);

impl Memory {
    fn recall(&self, digest: &[u8; 32]) -> Option<Verdict> {
        self.0.get(digest).filter(|(_, until)| Instant::now() < *until).map(|(verdict, _)| *verdict)
    }

    fn remember(&mut self, digest: [u8; 32], verdict: Verdict, ttl: Duration) {
        let now = Instant::now();
        self.0.retain(|_, (_, until)| now < *until);
        if self.0.len() >= MAX_REMEMBERED {
            // Refusals go first, so that they cannot crowd out a real scraper.
            self.0.retain(|_, (verdict, _)| *verdict == Verdict::Allowed);
        }
        if self.0.len() < MAX_REMEMBERED {
            self.0.insert(digest, (verdict, now + ttl));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_secs(10);

    #[test]
    fn only_a_matching_pattern_opens_metrics_to_all() {
        for pattern in ["/metrics", "metrics", "/met*", "/*", "*"] {
            assert!(covers(pattern, PATH), "{pattern}");
        }
        for pattern in ["", "/", "/healthz", "/met", "/metrics/*", "/metrics/slis", "*s"] {
            assert!(!covers(pattern, PATH), "{pattern}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_verdict_outlasts_many_refusals_but_not_its_time() {
        let (mut memory, scraper) = (Memory::default(), Sha256::digest("scraper").into());
        memory.remember(scraper, Verdict::Allowed, TTL);
        for number in 0..3 * MAX_REMEMBERED {
            memory.remember(Sha256::digest(number.to_string()).into(), Verdict::Unidentified, TTL);
            assert!(memory.0.len() <= MAX_REMEMBERED);
        }
        assert_eq!(memory.recall(&scraper), Some(Verdict::Allowed));

        tokio::time::advance(TTL).await;
        assert_eq!(memory.recall(&scraper), None);
    }
}
