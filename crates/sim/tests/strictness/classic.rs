//! Classic load balancers.

use std::time::Duration;

use evenkeel_sim::{Settings, SubnetSpec, snapshot::InstanceState};
use tokio::time::advance;

use crate::world::{CERTIFICATE, World, classic_listener, numbered};

async fn with_balancer() -> World {
    let world = World::new();
    world.create_classic("web", "").await.ok();
    world
}

async fn change(world: &World, action: &str, params: &str) -> String {
    world.v1(action, &format!("LoadBalancerName=web&{params}")).await.code()
}

#[tokio::test(start_paused = true)]
async fn names_follow_the_region_and_scheme() {
    for (region, partition, domain) in [
        ("eu-west-1", "aws", "amazonaws.com"),
        ("cn-north-1", "aws-cn", "amazonaws.com.cn"),
        ("us-gov-west-1", "aws-us-gov", "amazonaws.com"),
    ] {
        let world = World::with(region, 1, Settings::instant());
        let name = world.create_classic("web", "Scheme=internal").await.get("DNSName");
        let digits = name
            .strip_prefix("internal-web-")
            .unwrap()
            .strip_suffix(&format!(".{region}.elb.{domain}"));
        assert!(digits.unwrap().parse::<u32>().is_ok(), "{name}");
        let nlb = world.create_nlb("web", "Scheme=internal").await;
        let prefix = format!(
            "arn:{partition}:elasticloadbalancing:{region}:123456789012:loadbalancer/net/web/"
        );
        let id = nlb.get("LoadBalancerArn").strip_prefix(&prefix).unwrap().to_owned();
        assert_eq!(nlb.get("DNSName"), format!("web-{id}.elb.{region}.{domain}"));
    }
}

#[tokio::test(start_paused = true)]
async fn creation_repeats_only_with_equal_settings_and_within_the_quota() {
    let world = World::new();
    let name = world.create_classic("web", "").await.get("DNSName");
    assert_eq!(world.create_classic("web", "").await.get("DNSName"), name);
    assert_eq!(
        world.create_classic("web", "Tags.member.1.Key=a").await.code(),
        "DuplicateLoadBalancerName"
    );
    for (name, more) in
        [("web-", ""), ("a_b", ""), (&"a".repeat(33), ""), ("ok", "Tags.member.1.Key=a,b")]
    {
        assert_eq!(
            world.create_classic(name, more).await.code(),
            "ValidationError",
            "{name} {more}"
        );
    }
    for index in 1..20 {
        world.create_classic(&format!("lb{index}"), "").await.ok();
    }
    assert_eq!(world.create_classic("over", "").await.code(), "TooManyLoadBalancers");
}

#[tokio::test(start_paused = true)]
async fn lingering_interfaces_keep_the_security_group_in_use() {
    let world = World::new();
    world.sim.set_linger(Duration::from_mins(10));
    let mut groups = Vec::new();
    for name in ["waited", "ended"] {
        let group = world.create_group(name).await.get("groupId");
        world.create_classic(name, &format!("SecurityGroups.member.1={group}")).await.ok();
        world.v1("DeleteLoadBalancer", &format!("LoadBalancerName={name}")).await.ok();
        groups.push(format!("GroupId={group}"));
        advance(Duration::from_mins(5)).await;
    }
    world.ec2("DeleteSecurityGroup", &groups[0]).await.ok();
    assert_eq!(world.ec2("DeleteSecurityGroup", &groups[1]).await.code(), "DependencyViolation");
    assert_eq!(world.ec2("DescribeNetworkInterfaces", "").await.all("description"), ["ELB ended"]);
    world.sim.end_lingering();
    world.ec2("DeleteSecurityGroup", &groups[1]).await.ok();
}

#[tokio::test(start_paused = true)]
async fn subnets_are_one_to_a_zone_never_none_and_need_room() {
    let world = with_balancer().await;
    let account = &world.account;
    let twin = format!("LoadBalancerName=web&Subnets.member.1={}", account.private_subnets[0]);
    let refused = world.v1("AttachLoadBalancerToSubnets", &twin).await;
    assert_eq!((refused.status, refused.code().as_str()), (409, "InvalidConfigurationRequest"));
    let last = format!("Subnets.member.1={}", account.public_subnets[0]);
    assert_eq!(
        change(&world, "DetachLoadBalancerFromSubnets", &last).await,
        "InvalidConfigurationRequest"
    );
    let full = world
        .sim
        .add_subnet(SubnetSpec::new(&account.vpc_id, &account.zones[1]).free_addresses(7))
        .unwrap();
    assert_eq!(
        change(&world, "AttachLoadBalancerToSubnets", &format!("Subnets.member.1={full}")).await,
        "InvalidSubnet"
    );
}

#[tokio::test(start_paused = true)]
async fn listeners_are_checked_and_secure_ones_get_the_default_policy() {
    let world = with_balancer().await;
    let create = async |params: &str| change(&world, "CreateLoadBalancerListeners", params).await;
    assert_eq!(create(&classic_listener("TCP", 80, 30080)).await, "ok");
    assert_eq!(create(&classic_listener("TCP", 80, 30081)).await, "DuplicateListener");
    assert_eq!(create(&classic_listener("UDP", 53, 30053)).await, "UnsupportedProtocol");
    assert_eq!(create(&classic_listener("SSL", 443, 30443)).await, "ValidationError");
    let secure = format!(
        "{}&Listeners.member.1.SSLCertificateId={CERTIFICATE}",
        classic_listener("ssl", 443, 30443)
    );
    assert_eq!(create(&secure).await, "ok");
    let listener = &world.sim.snapshot().classic_load_balancers["web"].listeners[&443];
    assert_eq!(listener.policies, ["ELBSecurityPolicy-2016-08".to_owned()].into());
    world.sim.delete_certificate(CERTIFICATE);
    assert_eq!(create(&secure.replace("=443", "=8443")).await, "CertificateNotFound");
}

#[tokio::test(start_paused = true)]
async fn a_backend_policy_must_exist_and_outlives_its_listener() {
    let world = with_balancer().await;
    let bind = async |names| {
        change(
            &world,
            "SetLoadBalancerPoliciesForBackendServer",
            &format!("InstancePort=30080&{names}"),
        )
        .await
    };
    let bound = || world.sim.snapshot().classic_load_balancers["web"].backend_policies.len();
    assert_eq!(bind("PolicyNames.member.1=proxy").await, "PolicyNotFound");
    let create = async |kind| {
        change(
            &world,
            "CreateLoadBalancerPolicy",
            &format!("PolicyName=proxy&PolicyTypeName={kind}"),
        )
        .await
    };
    assert_eq!(create("ProxyProtocolPolicyType").await, "ok");
    assert_eq!(create("ProxyProtocolPolicyType").await, "ok");
    assert_eq!(create("SSLNegotiationPolicyType").await, "DuplicatePolicyName");
    assert_eq!(bind("PolicyNames.member.1=proxy").await, "ok");
    assert_eq!(
        change(&world, "DeleteLoadBalancerListeners", "LoadBalancerPorts.member.1=80").await,
        "ok"
    );
    assert_eq!(bound(), 1);
    assert_eq!(bind("PolicyNames=").await, "ok");
    assert_eq!(bound(), 0);
}

#[tokio::test(start_paused = true)]
async fn health_checks_are_validated() {
    let world = with_balancer().await;
    assert_eq!(world.v1("DescribeLoadBalancers", "").await.get("Target"), "TCP:30080");
    for (target, timeout, code) in [
        ("HTTP:10256/healthz", 5, "ok"),
        ("HTTP:10256", 5, "ValidationError"),
        ("TCP:30080/", 5, "ValidationError"),
        ("TCP:30080", 10, "ValidationError"),
    ] {
        let fields = format!(
            "Target={target} Timeout={timeout} Interval=10 HealthyThreshold=2 UnhealthyThreshold=6"
        );
        let params = format!("HealthCheck.{}", fields.replace(' ', "&HealthCheck."));
        assert_eq!(
            change(&world, "ConfigureHealthCheck", &params).await,
            code,
            "{target} {timeout}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_stopped_instance_fails_the_whole_registration() {
    let world = with_balancer().await;
    let nodes = world.nodes(2);
    world.sim.set_instance_state(&nodes[1], InstanceState::Stopped).unwrap();
    let params = numbered("Instances.member.#.InstanceId", &nodes);
    assert_eq!(
        change(&world, "RegisterInstancesWithLoadBalancer", &params).await,
        "InvalidInstance"
    );
    assert!(world.sim.snapshot().classic_load_balancers["web"].instances.is_empty());
}
