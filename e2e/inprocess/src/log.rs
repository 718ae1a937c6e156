//! The controller's log: shown as `RUST_LOG` asks, and its warnings kept for tests to read.

use std::cell::RefCell;
use std::io;

use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt, registry};

use crate::World;

thread_local! {
    /// A test and its controllers share one thread.
    static WARNINGS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct Keeper;

impl io::Write for Keeper {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        WARNINGS.with_borrow_mut(|kept| kept.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn begin() {
    let shown = fmt::layer().with_test_writer().without_time();
    let kept = fmt::layer().with_writer(|| Keeper).with_ansi(false).without_time();
    let log = registry().with(shown.with_filter(EnvFilter::from_default_env()));
    log.with(kept.with_filter(LevelFilter::WARN)).try_init().ok();
    WARNINGS.take();
}

impl World {
    /// Every line logged so far at the level of a warning or above.
    pub fn logged_warnings(&self) -> Vec<String> {
        WARNINGS.with_borrow(|kept| String::from_utf8_lossy(kept).lines().map(Into::into).collect())
    }
}
