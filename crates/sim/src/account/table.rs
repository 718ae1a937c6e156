//! Resources of one kind, whose creation and deletion are only eventually consistent.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::not_found;
use crate::error::Result;

/// Reads go through `seen`, writes through `usable`; uniqueness and quotas are checked against `live`.
pub(crate) struct Table<T> {
    /// The truth.
    pub live: BTreeMap<String, T>,
    unsettled: BTreeMap<String, Unsettled<T>>,
    /// Whether the current action misses unsettled changes.
    stale: bool,
    not_found_code: &'static str,
    noun: &'static str,
}

struct Unsettled<T> {
    /// What a stale read shows.
    before: Option<T>,
    until: Instant,
}

impl<T> Table<T> {
    pub fn new(not_found_code: &'static str, noun: &'static str) -> Self {
        Self {
            live: BTreeMap::new(),
            unsettled: BTreeMap::new(),
            stale: false,
            not_found_code,
            noun,
        }
    }

    pub fn begin(&mut self, now: Instant, stale: bool) {
        self.unsettled.retain(|_, change| change.until > now);
        self.stale = stale;
    }

    pub fn insert(&mut self, key: &str, value: T, settles_at: Option<Instant>) {
        self.live.insert(key.to_owned(), value);
        let namesake = self.unsettled.remove(key).and_then(|change| change.before);
        self.unsettle(key, namesake, settles_at);
    }

    pub fn remove(&mut self, key: &str, settles_at: Option<Instant>) {
        if let Some(value) = self.live.remove(key) {
            self.unsettled.remove(key);
            self.unsettle(key, Some(value), settles_at);
        }
    }

    fn unsettle(&mut self, key: &str, before: Option<T>, settles_at: Option<Instant>) {
        if let Some(until) = settles_at {
            self.unsettled.insert(key.to_owned(), Unsettled { before, until });
        }
    }

    fn missed(&self, key: &str) -> Option<&Unsettled<T>> {
        self.unsettled.get(key).filter(|_| self.stale)
    }

    /// What the current read finds under this key.
    pub fn seen(&self, key: &str) -> Result<&T> {
        let found =
            self.missed(key).map_or_else(|| self.live.get(key), |change| change.before.as_ref());
        found.ok_or_else(|| not_found(self.not_found_code, self.noun, key))
    }

    /// Everything the current read finds, in no particular order.
    pub fn all_seen(&self) -> impl Iterator<Item = &T> {
        let settled =
            self.live.iter().filter(|(key, _)| self.missed(key).is_none()).map(|(_, value)| value);
        settled.chain(
            self.unsettled
                .values()
                .filter(|_| self.stale)
                .filter_map(|change| change.before.as_ref()),
        )
    }

    /// What the current read finds under these keys, or everything if there are none. One miss fails the lot.
    pub fn select(&self, keys: &[&str]) -> Result<Vec<&T>> {
        if keys.is_empty() {
            Ok(self.all_seen().collect())
        } else {
            keys.iter().map(|key| self.seen(key)).collect()
        }
    }

    /// Like [`Table::select`], for a table whose keys are not names.
    pub fn select_named(&self, names: &[&str], name_of: impl Fn(&T) -> &str) -> Result<Vec<&T>> {
        let find = |name: &&str| {
            let found = self.all_seen().find(|value| name_of(value) == *name);
            found.ok_or_else(|| not_found(self.not_found_code, self.noun, name))
        };
        names.iter().map(find).collect()
    }

    /// What the current write can refer to: it may miss a new resource, but never finds a deleted one.
    pub fn usable(&self, key: &str) -> Result<&T> {
        let found = self.live.get(key).filter(|_| self.missed(key).is_none());
        found.ok_or_else(|| not_found(self.not_found_code, self.noun, key))
    }

    pub fn usable_mut(&mut self, key: &str) -> Result<&mut T> {
        let missed = self.missed(key).is_some();
        self.live
            .get_mut(key)
            .filter(|_| !missed)
            .ok_or_else(|| not_found(self.not_found_code, self.noun, key))
    }
}
