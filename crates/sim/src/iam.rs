//! An allow-list of actions, standing in for the caller's IAM policy.

use std::collections::BTreeSet;

use http::StatusCode;

use crate::{ACCOUNT_ID, Api, ApiError, Call};

/// The actions that callers may use, spelled as in IAM: `ec2:CreateTags`, `elasticloadbalancing:AddTags`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IamPolicy {
    allowed: BTreeSet<String>,
}

const GO_CONTROLLER_EC2: &str = "DescribeInstances DescribeInstanceTopology DescribeAvailabilityZones DescribeSubnets \
    DescribeRouteTables DescribeSecurityGroups CreateSecurityGroup DeleteSecurityGroup AuthorizeSecurityGroupIngress \
    RevokeSecurityGroupIngress CreateTags CreateRoute DeleteRoute ModifyInstanceAttribute";

const GO_CONTROLLER_ELB: &str = "CreateLoadBalancer DeleteLoadBalancer DescribeLoadBalancers \
    DescribeLoadBalancerAttributes ModifyLoadBalancerAttributes AddTags CreateLoadBalancerListeners \
    DeleteLoadBalancerListeners AttachLoadBalancerToSubnets DetachLoadBalancerFromSubnets \
    ApplySecurityGroupsToLoadBalancer ConfigureHealthCheck RegisterInstancesWithLoadBalancer \
    DeregisterInstancesFromLoadBalancer CreateLoadBalancerPolicy DescribeLoadBalancerPolicies \
    SetLoadBalancerPoliciesOfListener SetLoadBalancerPoliciesForBackendServer CreateListener ModifyListener \
    DeleteListener CreateTargetGroup ModifyTargetGroup DeleteTargetGroup DescribeListeners DescribeTargetGroups \
    DescribeTargetHealth RegisterTargets DeregisterTargets SetSecurityGroups";

impl IamPolicy {
    /// The policy that the Go controller's documentation tells operators to grant.
    pub fn go_controller() -> Self {
        let ec2 = GO_CONTROLLER_EC2.split_whitespace().map(|action| iam_name(Api::Ec2, action));
        let elb = GO_CONTROLLER_ELB.split_whitespace().map(|action| iam_name(Api::Elb, action));
        Self { allowed: ec2.chain(elb).collect() }
    }

    pub fn allow(mut self, action: &str) -> Self {
        self.allowed.insert(action.to_owned());
        self
    }

    pub fn deny(mut self, action: &str) -> Self {
        self.allowed.remove(action);
        self
    }

    pub(crate) fn check(&self, call: &Call) -> Result<(), ApiError> {
        let action = iam_name(call.api, &call.action);
        if self.allowed.contains(&action) {
            return Ok(());
        }
        let code = if call.api == Api::Ec2 { "UnauthorizedOperation" } else { "AccessDenied" };
        let message = format!(
            "User: arn:aws:iam::{ACCOUNT_ID}:user/{} is not authorized to perform: {action}",
            call.caller
        );
        Err(ApiError::new(code, message).with_status(StatusCode::FORBIDDEN))
    }
}

fn iam_name(api: Api, action: &str) -> String {
    let service = match api {
        Api::Ec2 => "ec2",
        Api::Elb | Api::ElbV2 => "elasticloadbalancing",
        Api::Sts => "sts",
    };
    format!("{service}:{action}")
}
