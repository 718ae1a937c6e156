//! Metrics of our use of AWS. Those without our prefix have the Go controller's names.

evenkeel_core::metrics! {
    CALLS: Counter(
        "evenkeel_aws_calls_total",
        "Requests sent to AWS", "service", "action", "outcome"
    );
    TOKEN_WAIT: Timer(
        "evenkeel_aws_token_wait_seconds",
        "Time that a call waited for our rate limit", "priority"
    );
    GROUP_RULES: Gauge(
        "evenkeel_security_group_rules",
        "Ingress rules on a cluster-tagged group, in its fuller IP family", "group"
    );
    DURATION: Timer(
        "cloudprovider_aws_api_request_duration_seconds",
        "Latency of AWS calls", "request"
    );
    ERRORS: Counter("cloudprovider_aws_api_request_errors", "AWS calls that failed", "request");
    THROTTLES: Counter(
        "cloudprovider_aws_api_throttled_requests_total",
        "AWS calls that were throttled", "operation_name"
    );
    STATUSES: Counter(
        "cloudprovider_aws_api_response_status_total",
        "AWS replies with a status of 400 or more", "service", "operation", "status_code"
    );
    TAGGING_ERRORS: Counter(
        "cloudprovider_aws_tagging_controller_work_item_errors_total",
        "Failures to tag or untag an instance", "error_type", "instance_id"
    );
}
