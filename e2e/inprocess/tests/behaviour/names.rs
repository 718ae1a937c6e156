//! Names, tags and rules equal to those recorded from release 1.36 of the Go controller, and what
//! happens when such a name is already taken.

use crate::prelude::*;

const ANYONE: &str = "0.0.0.0/0";
/// The Go controller's name for the target group of [`web4`].
const WEB4_GROUP: &str = "k8s-default-web4-8d6dc4cc5a";

fn web4() -> Manifest {
    Network.web().named("web4").uid("b50eaf4f-e376-4619-b7bd-e04d4cbec0b0").ports(&[(80, 30084)])
}

fn target_groups(world: &World) -> BTreeSet<String> {
    set(world.aws.snapshot().target_groups.into_keys())
}

#[tokio::test(start_paused = true)]
async fn an_nlb_with_a_managed_group_is_built_as_the_go_controller_builds_it() {
    let world = World::configured(MANAGED);
    let manifest = Network.web().named("web0").uid("9c71ae20-d399-42ed-8647-79c9bfb1b0d1");
    let web = world.create(manifest.ports(TWO_PORTS).ranges(&[OFFICE])).await;

    let (aws, group) = (world.aws.snapshot(), world.own_group(&web));
    assert_eq!(group.name, "k8s-default-web0-f352bf5bac");
    assert_eq!(group.description, "[k8s] Managed SecurityGroup for LoadBalancer");
    assert_eq!(
        world.rules(&group.id),
        set(["tcp 80", "tcp 443", "icmp 3-4"].map(|it| format!("{it} {OFFICE}")))
    );
    assert_eq!(
        target_groups(&world),
        set(["k8s-default-web0-b49db34676", "k8s-default-web0-a0487fa348"])
    );
    let [http, https] = [30080, 30443].map(|port| nlb_rules(&web, (port, OFFICE), Some(port)));
    assert_eq!(world.node_rules(), &http | &https);

    let mut tags = group.tags;
    assert_eq!(tags, [("kubernetes.io/cluster/demo".to_owned(), "owned".to_owned())].into());
    tags.insert("kubernetes.io/service-name".to_owned(), "default/web0".to_owned());
    let nlb = &aws.network_load_balancers["a9c71ae20d39942ed864779c9bfb1b0d"];
    assert_eq!(nlb.tags, tags);
    assert!(nlb.listeners.values().all(|listener| listener.tags == tags));
    assert!(
        aws.target_groups
            .values()
            .all(|it| it.tags == tags && it.health_check.port == "traffic-port")
    );
}

#[tokio::test(start_paused = true)]
async fn an_nlb_with_the_shared_probe_is_built_as_the_go_controller_builds_it() {
    let world = World::configured(SHARED_PROBE);
    let web = world.create(Network.web().named("web1").ports(&[(80, 30081)])).await;
    assert_eq!(target_groups(&world), set(["k8s-default-web1-53d7be111d"]));
    assert_eq!(world.node_rules(), nlb_rules(&web, (30081, ANYONE), Some(10256)));
    assert!(world.balancer(&web).groups.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_classic_load_balancer_is_built_as_the_go_controller_builds_it() {
    const NAME: &str = "a34aefd9dbb7c4eeea8f2b740a29591d";
    let world = World::configured(SHARED_PROBE);
    let web =
        world.create(Classic.web().named("web2").uid("34aefd9d-bb7c-4eee-a8f2-b740a29591d8")).await;

    let (balancer, group) = (world.balancer(&web), world.own_group(&web));
    assert_eq!(group.name, format!("k8s-elb-{NAME}"));
    assert_eq!(
        group.description,
        format!("Security group for Kubernetes ELB {NAME} (default/web2)")
    );
    assert_eq!(set(group.tags.keys()), set(["kubernetes.io/cluster/demo"]));
    assert_eq!(world.rules(&group.id), set(["tcp 80 0.0.0.0/0", "icmp 3-4 0.0.0.0/0"]));
    assert_eq!(world.node_rules(), set([format!("all k8s-elb-{NAME}")]));
    assert_eq!(set(balancer.tags.values()), set(["owned", "default/web2"]));
    assert_eq!((&*balancer.first().check, balancer.first().timeout), ("HTTP:10256/healthz", 5));
}

#[tokio::test(start_paused = true)]
async fn an_internal_local_nlb_is_built_as_the_go_controller_builds_it() {
    let world = World::running();
    let manifest = Network.web().named("web3").ports(&[(80, 30083)]).local(30900);
    let web = world.create(manifest.with("internal", "true")).await;
    assert_eq!(target_groups(&world), set(["k8s-default-web3-95b2235cd3"]));
    let health = ["10.0.48.0/20", "10.0.64.0/20", "10.0.80.0/20"].map(|subnet| {
        format!("tcp 30900 {subnet} kubernetes.io/rule/nlb/health={}", web.balancer_name())
    });
    assert_eq!(world.node_rules(), &nlb_rules(&web, (30083, ANYONE), None) | &set(health));
}

#[tokio::test(start_paused = true)]
async fn an_nlb_that_is_open_to_all_needs_no_health_rules() {
    let world = World::running();
    let web = world.create(web4()).await;
    assert_eq!(target_groups(&world), set([WEB4_GROUP]));
    assert_eq!(world.node_rules(), nlb_rules(&web, (30084, ANYONE), None));
}

#[tokio::test(start_paused = true)]
async fn two_clusters_with_the_same_service_share_nothing_and_harm_nothing() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        let neighbour = world.neighbour();
        let theirs = neighbour.create(kind.web()).await;
        let before = neighbour.leftovers();

        let ours = world.create(kind.web()).await;
        world.assert_serving(&ours);
        world.remove(&ours).await;
        neighbour.assert_healthy(&theirs);
        assert_eq!(neighbour.leftovers(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_group_that_serves_another_load_balancer_is_not_reused() {
    let world = World::running();
    let leaked = world.create(web4()).await;
    world.stop().await;
    world.edit(&leaked, Manifest::without_finalizers);
    world.delete(&leaked);
    world.add_node();
    let before = world.aws.snapshot().target_groups[WEB4_GROUP].registered();

    world.start();
    let web = world.create(web4().uid("11111111-2222-4333-8444-555555555555")).await;
    world.assert_serving(&web);
    world.remove(&web).await;
    assert_eq!(target_groups(&world), set([WEB4_GROUP]));
    assert_eq!(world.targets(&leaked), before);
}

#[tokio::test(start_paused = true)]
async fn an_idle_target_group_tagged_for_another_cluster_is_neither_used_nor_deleted() {
    let world = World::running();
    world.grant(&["DescribeTags"]);
    let tags = "Tags.member.1.Key=kubernetes.io/cluster/other Tags.member.1.Value=owned";
    world.add_target_group(WEB4_GROUP, 30084, tags);
    let theirs = world.aws.snapshot().target_groups;
    let web = world.create(web4()).await;
    world.assert_serving(&web);
    assert_eq!(world.aws.snapshot().target_groups[WEB4_GROUP], theirs[WEB4_GROUP]);
    world.remove(&web).await;
    assert_eq!(world.aws.snapshot().target_groups, theirs);
}

#[tokio::test(start_paused = true)]
async fn a_security_group_of_our_name_tagged_for_another_cluster_is_left_alone() {
    let world = World::running();
    let web = world.apply(Classic.web());
    let group = world.add_group(&format!("k8s-elb-{}", web.balancer_name()));
    world.tag(&group, "kubernetes.io/cluster/other", "owned");
    let before = world.group(&group);
    world.settle().await;
    world.assert_warned(&web, &[&group]);
    world.remove(&web).await;
    assert_eq!(world.group(&group), before);
}

#[tokio::test(start_paused = true)]
async fn china_and_govcloud_work_like_any_other_region() {
    for (region, partition) in [("cn-north-1", "aws-cn"), ("us-gov-west-1", "aws-us-gov")] {
        for kind in KINDS {
            let world = World::stopped_in(region);
            world.start();
            let certificate = format!("arn:{partition}:acm:{region}:123456789012:certificate/web");
            let web = world.create(kind.web().with("ssl-cert", &certificate)).await;
            world.assert_quiet_restart().await;
            world.update(&web, |it| it.ports(TWO_PORTS)).await;
            assert_eq!(world.balancer(&web).listeners.len(), 2);
            world.assert_healthy(&web);
            world.remove(&web).await;
            world.assert_nothing_left();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_group_leaked_in_another_vpc_is_not_adopted() {
    let world = World::running();
    let vpc = world.aws.add_vpc().unwrap();
    let parameters = format!("Name={WEB4_GROUP} Protocol=TCP Port=30084 VpcId={vpc}");
    world.act(Api::ElbV2, "CreateTargetGroup", &parameters);
    let theirs = world.aws.snapshot().target_groups;
    let web = world.create(web4()).await;
    world.assert_healthy(&web);
    world.remove(&web).await;
    assert_eq!(world.aws.snapshot().target_groups, theirs);
}

#[tokio::test(start_paused = true)]
async fn the_group_that_load_balancer_controller_gives_the_same_name_is_left_alone() {
    let managed = World::configured(MANAGED);
    let name = managed.own_group(&managed.create(web4()).await).name;

    let world = World::running();
    let group = world.add_group(&name);
    world.tag(&group, "elbv2.k8s.aws/cluster", "demo");
    let before = world.group(&group);
    let web = world.create(web4().with("type", "external")).await;
    world.remove(&web).await;
    assert_eq!(world.group(&group), before);
}
