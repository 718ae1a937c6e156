//! What the Go controller gained after release 1.25, held to what release 1.36 was seen to write.

use anyhow::Result;
use evenkeel_e2e::{Aws, Cluster, Kind, Launch, Resource, ServiceExt, service};
use evenkeel_sim::{IamPolicy, Settings};

use crate::corpus::Furnished;
use crate::facts::{Facts, facts};
use crate::{create_both_kinds, delete_all};

#[tokio::test]
async fn target_group_attributes_and_private_addresses_are_applied() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let policy = IamPolicy::go_controller()
        .allow("elasticloadbalancing:DescribeTargetGroupAttributes")
        .allow("elasticloadbalancing:ModifyTargetGroupAttributes");
    let settings = Settings { iam: Some(policy), ..Settings::instant() };
    let furnished = Furnished::with(&cluster, settings).await?;
    furnished.add_nodes(&cluster).await?;
    let aws = &furnished.aws;
    let _evenkeel = Launch::evenkeel(&aws.cloud).start(&cluster).await?;

    let services = furnished.create(&cluster, &["newer"]).await?;
    for service in &services {
        cluster.event(service, "EnsuredLoadBalancer").await?;
    }
    let group = format!("target-group/newer-target-group-attributes:{}", services[0].ports()[0].1);
    let address = |zone: usize, address| {
        let subnet = &aws.account.private_subnets[zone];
        format!("network/newer-private-addresses/subnets/{subnet}/private_ipv4_address = {address}")
    };
    assert_has(
        &facts(aws, &services),
        [
            format!("{group}/attributes/preserve_client_ip.enabled = false"),
            format!("{group}/attributes/proxy_protocol_v2.enabled = true"),
            address(0, "10.0.48.200"),
            address(1, "10.0.64.200"),
            address(2, "10.0.80.200"),
        ],
    );
    Ok(())
}

#[tokio::test]
async fn shared_probe_mode_checks_kube_proxy_for_both_kinds() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let aws = Aws::instant(&cluster).await?;
    cluster.join(&aws.machine()?).await?;
    let before = aws.inventory();
    let mode = "ClusterServiceLoadBalancerHealthProbeMode";
    let _evenkeel = Launch::evenkeel(&aws.cloud).setting(mode, "Shared").start(&cluster).await?;

    let services = create_both_kinds(&cluster, "web").await?;
    for service in &services {
        cluster.event(service, "EnsuredLoadBalancer").await?;
        let inventory = aws.inventory();
        let listener = &inventory.load_balancer(service)?.listeners[0];
        assert_eq!(listener.health_check, "HTTP:10256/healthz");
    }
    let rules = ["10.0.0.0/20", "10.0.16.0/20", "10.0.32.0/20"].map(|subnet| {
        let description = "kubernetes.io/rule/nlb/health=web-network";
        format!("group/nodes.demo/rules = tcp 10256-10256 from {subnet} {description}")
    });
    assert_has(&facts(&aws, &services), rules);
    delete_all(&cluster, &services).await?;
    aws.inventory().check_restored_to(&before)
}

#[tokio::test]
async fn managed_mode_gives_a_network_load_balancer_its_own_group() -> Result<()> {
    let cluster = Cluster::for_test().await?;
    let aws = Aws::instant(&cluster).await?;
    let machine = aws.machine()?;
    cluster.join(&machine).await?;
    let before = aws.inventory();
    let launch = Launch::evenkeel(&aws.cloud).setting("NLBSecurityGroupMode", "Managed");
    let _evenkeel = launch.start(&cluster).await?;

    let web = service("web", Kind::Network).with_port(443).with_source_range("192.0.2.0/24");
    let web = aws.serving(&cluster, &cluster.create(&web).await?, &[&machine]).await?;
    let inventory = aws.inventory();
    let ids = Vec::from_iter(&inventory.load_balancer(&web)?.groups);
    let [id] = ids[..] else { panic!("its groups are {ids:?}") };
    let name = &inventory.groups[id].name;
    assert!(name.starts_with("k8s-default-web-"), "{name}");
    let mut rules = inventory.added_since(&before);
    rules.retain(|it| matches!(it, Resource::Rule { group, .. } if group == name));
    let rule = |ports| Resource::Rule {
        group: name.clone(),
        allows: format!("{ports} from 192.0.2.0/24"),
    };
    assert_eq!(rules, ["icmp 3-4", "tcp 443", "tcp 80"].map(rule));

    delete_all(&cluster, &[web]).await?;
    aws.inventory().check_restored_to(&before)
}

fn assert_has(facts: &Facts, lines: impl IntoIterator<Item = String>) {
    for line in lines {
        assert!(facts.contains(&line), "no {line:?} among {facts:#?}");
    }
}
