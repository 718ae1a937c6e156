//! The command line, in the Go controller's spelling.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{ArgAction, Args, CommandFactory, Parser};
use evenkeel_aws::RateLimit;

/// Each controller's names.
const SERVICE: [&str; 2] = ["service", "service-lb-controller"];
const OTHERS: [&[&str]; 3] = [
    &["cloud-node", "cloud-node-controller"],
    &["cloud-node-lifecycle", "cloud-node-lifecycle-controller"],
    &["route", "node-route-controller"],
];

/// A Kubernetes cloud-controller-manager for AWS.
#[derive(Debug, Parser)]
#[command(version, args_override_self = true)]
pub struct Flags {
    /// Path to a kubeconfig. Without it: $KUBECONFIG, ~/.kube/config, then the pod's ServiceAccount
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Always aws
    #[arg(long, value_name = "NAME", value_parser = ["aws"], hide_possible_values = true)]
    cloud_provider: Option<String>,

    /// Path to the cloud config. What it leaves out is taken from instance metadata
    #[arg(long, value_name = "FILE")]
    pub cloud_config: Option<PathBuf>,

    /// Part of the name of a Network Load Balancer's security group. This is not the cluster id
    #[arg(long, value_name = "NAME", default_value = "kubernetes")]
    pub cluster_name: String,

    /// Controllers to run. Only "service" exists so far, and it must be the only one selected
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "*",
        allow_hyphen_values = true
    )]
    controllers: Vec<String>,

    /// Whether "*" includes the route controller
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    configure_cloud_routes: bool,

    /// Port for health checks and metrics. Only 0 (none) is supported so far
    #[arg(long, value_name = "PORT", default_value = "0", value_parser = ["0"], hide_possible_values = true)]
    secure_port: String,

    /// No effect: every Service is served at once, within AWS's rate limits
    #[arg(long, value_name = "N")]
    concurrent_service_syncs: Option<u32>,

    /// Replace one of AWS's default rate limits, such as elb-read=40:10. May be repeated
    #[arg(long = "aws-rate-limit", value_name = "BUCKET=BURST:REFILL", value_delimiter = ',')]
    pub rate_limits: Vec<RateLimit>,

    /// Log verbosity. 4 and above add every AWS call
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value = "2")]
    pub verbosity: u8,

    #[command(flatten, next_help_heading = "Leader election")]
    pub election: ElectionFlags,
}

#[derive(Debug, Args)]
pub struct ElectionFlags {
    /// Act only while holding the Lease. Turn this off only for a single replica
    #[arg(long = "leader-elect", value_name = "BOOL", default_value = "true", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub enabled: bool,

    /// How long a standby waits after the leader's last renewal
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    pub lease_duration: Duration,

    /// How long the leader keeps writing without a renewal
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    pub renew_deadline: Duration,

    /// How often the Lease is renewed or checked
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "2s", value_parser = humantime::parse_duration)]
    pub retry_period: Duration,

    /// Name of the Lease
    #[arg(
        long = "leader-elect-resource-name",
        value_name = "NAME",
        default_value = "cloud-controller-manager"
    )]
    pub name: String,

    /// Namespace of the Lease
    #[arg(
        long = "leader-elect-resource-namespace",
        value_name = "NAME",
        default_value = "kube-system"
    )]
    pub namespace: String,
}

impl Flags {
    pub fn from_command_line() -> Self {
        let flags = Self::parse();
        if let Err(message) = flags.check_controllers() {
            Self::command().error(ErrorKind::InvalidValue, message).exit();
        }
        flags
    }

    /// Quietly not running a controller that was asked for would leave new Nodes uninitialised.
    fn check_controllers(&self) -> Result<(), String> {
        let listed = |prefix: &str, names: &[&str]| {
            self.controllers.iter().any(|item| {
                item.trim().strip_prefix(prefix).is_some_and(|name| names.contains(&name))
            })
        };
        let selected =
            |names: &[&str]| listed("", names) || (listed("", &["*"]) && !listed("-", names));
        let is_known = |name: &str| {
            name == "*"
                || name == "tagging"
                || SERVICE.contains(&name)
                || OTHERS.concat().contains(&name)
        };
        if let Some(unknown) =
            self.controllers.iter().find(|item| !is_known(item.trim().trim_start_matches('-')))
        {
            return Err(format!("--controllers names {unknown:?}, which is not a controller"));
        }
        let runs = |names: &&[&str]| {
            selected(names) && (self.configure_cloud_routes || !names.contains(&"route"))
        };
        if !selected(&SERVICE) || OTHERS.iter().any(runs) || listed("", &["tagging"]) {
            return Err(
                "only the service controller exists so far: pass --controllers=service".to_owned()
            );
        }
        Ok(())
    }
}
