//! Metrics, in the `prometheus` crate's default registry. Those without our prefix have the Go
//! controller's names, so that existing dashboards keep working.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts};

/// From one quick API call to a long wait for a rate limit, in seconds.
const BUCKETS: [f64; 13] =
    [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1200.0];

/// Declares metrics, each registered when it is first used.
#[macro_export]
macro_rules! metrics {
    ($($item:ident: $kind:ident($name:literal, $help:literal $(, $label:literal)*);)+) => {$(
        pub(crate) static $item: std::sync::LazyLock<$crate::metrics::$kind> =
            std::sync::LazyLock::new(|| $crate::metrics::$kind::new($name, $help, &[$($label),*]));
    )+};
}

metrics! {
    LEADING: Gauge("leader_election_master_status", "Whether this process holds the Lease", "name");
    QUEUE_DEPTH: Gauge(
        "evenkeel_queue_depth",
        "Keys with work pending or running", "name", "priority"
    );
    QUEUE_WAIT: Timer(
        "evenkeel_queue_wait_seconds",
        "From a trigger to the start of its turn", "name", "priority"
    );
    EVENT_TO_APPLIED: Timer(
        "evenkeel_event_to_applied_seconds",
        "From a trigger to the end of its work", "name", "priority"
    );
    FAILING_SERVICES: Gauge(
        "evenkeel_failing_services",
        "Services with the Degraded condition", "reason"
    );
    DRIFT_REPAIRS: Counter(
        "evenkeel_drift_repairs_total",
        "Routine checks that had to change something"
    );
    WORKQUEUE_DEPTH: Gauge("workqueue_depth", "Keys with work pending or running", "name");
    WORKQUEUE_ADDS: Counter("workqueue_adds_total", "Triggers", "name");
    WORKQUEUE_RETRIES: Counter("workqueue_retries_total", "Turns that failed", "name");
    WORKQUEUE_WAIT: Timer(
        "workqueue_queue_duration_seconds",
        "From a trigger to the start of its turn", "name"
    );
    WORKQUEUE_WORK: Timer("workqueue_work_duration_seconds", "Length of a turn", "name");
    NODE_SYNCS: Counter(
        "service_controller_loadbalancer_sync_total",
        "Turns in which a load balancer followed Nodes"
    );
    NODE_SYNC_ERRORS: Counter("service_controller_nodesync_error_total", "Those that failed");
    NODE_SYNC_LATENCY: Timer(
        "service_controller_nodesync_latency_seconds",
        "From a Node change to one load balancer having followed"
    );
    HOST_UPDATE_LATENCY: Timer(
        "service_controller_update_loadbalancer_host_latency_seconds",
        "Length of a turn that followed Nodes"
    );
    TAINT_REMOVAL_DELAY: Timer(
        "node_controller_cloud_provider_taint_removal_delay_seconds",
        "From a Node's creation to the removal of its taint"
    );
    INITIAL_SYNC_DELAY: Timer(
        "node_controller_initial_node_sync_delay_seconds",
        "From a Node's creation to its initialisation"
    );
    ROUTE_SYNCS: Counter(
        "route_controller_route_sync_total",
        "Comparisons of the route table with the Nodes"
    );
    TAGGING_DELAY: Timer(
        "tagging_controller_inital_node_tagging_delay_seconds",
        "From a Node's creation to its instance being tagged"
    );
}

/// An unlabelled metric should read zero before its first event, not be missing.
pub(crate) fn register_unlabelled() {
    for counter in [&DRIFT_REPAIRS, &NODE_SYNCS, &NODE_SYNC_ERRORS, &ROUTE_SYNCS] {
        LazyLock::force(counter);
    }
    for timer in [
        &NODE_SYNC_LATENCY,
        &HOST_UPDATE_LATENCY,
        &TAINT_REMOVAL_DELAY,
        &INITIAL_SYNC_DELAY,
        &TAGGING_DELAY,
    ] {
        LazyLock::force(timer);
    }
}

// A metric that cannot be declared or labelled is a bug, but never worth stopping the controller
// for. It goes missing, which the tests of the endpoint notice.

fn registered<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> Option<M> {
    metric.ok().filter(|metric| prometheus::register(Box::new(metric.clone())).is_ok())
}

pub struct Counter(Option<IntCounterVec>);

impl Counter {
    pub fn new(name: &str, help: &str, labels: &[&str]) -> Self {
        let counter = Self(registered(IntCounterVec::new(Opts::new(name, help), labels)));
        counter.series(&[]);
        counter
    }

    pub fn add(&self, labels: &[&str]) {
        self.series(labels).inspect(prometheus::IntCounter::inc);
    }

    fn series(&self, labels: &[&str]) -> Option<prometheus::IntCounter> {
        self.0.as_ref()?.get_metric_with_label_values(labels).ok()
    }
}

pub struct Timer(Option<HistogramVec>);

impl Timer {
    pub fn new(name: &str, help: &str, labels: &[&str]) -> Self {
        let timer = Self(registered(HistogramVec::new(
            HistogramOpts::new(name, help).buckets(BUCKETS.to_vec()),
            labels,
        )));
        timer.series(&[]);
        timer
    }

    pub fn observe(&self, labels: &[&str], time: Duration) {
        self.series(labels).inspect(|series| series.observe(time.as_secs_f64()));
    }

    fn series(&self, labels: &[&str]) -> Option<prometheus::Histogram> {
        self.0.as_ref()?.get_metric_with_label_values(labels).ok()
    }
}

pub struct Gauge(Option<IntGaugeVec>);

impl Gauge {
    pub fn new(name: &str, help: &str, labels: &[&str]) -> Self {
        Self(registered(IntGaugeVec::new(Opts::new(name, help), labels)))
    }

    /// Adds `amount` for as long as the result lives, so that a gauge cannot outlast what it counts.
    pub fn count(&self, labels: &[&str], amount: usize) -> Counted {
        let series =
            self.0.as_ref().and_then(|gauge| gauge.get_metric_with_label_values(labels).ok());
        let amount = i64::try_from(amount).unwrap_or_default();
        Counted(series.inspect(|series| series.add(amount)), amount)
    }
}

#[derive(Debug)]
pub struct Counted(Option<IntGauge>, i64);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.as_ref().inspect(|series| series.sub(self.1));
    }
}
