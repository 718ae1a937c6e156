//! The cloud-node controller: a new Node gets its providerID, labels and addresses.

use std::net::IpAddr;

use evenkeel_sim::InstanceSpec;
use evenkeel_sim::snapshot::Instance;

use crate::prelude::*;

const LAYER: &str = "topology.k8s.aws/network-node-layer-";
const TOPOLOGY: &str = "DescribeInstanceTopology";

fn started(config: &str) -> World {
    let world = World::for_nodes();
    world.set_config(config);
    world.start();
    world
}

/// An instance that has a place in the network's topology.
fn launch_placed(world: &World, kind: &str) -> Instance {
    let (instance_type, network_nodes) = (kind.into(), vec!["nn-top".into(), "nn-rack".into()]);
    let spec = InstanceSpec { instance_type, network_nodes, ..world.ordinary_instance() };
    world.aws.add_instance(spec).unwrap()
}

fn layers(node: &Node) -> Vec<String> {
    let layer = |(key, value): (String, _)| Some(format!("{} {value}", key.strip_prefix(LAYER)?));
    node.labels().into_iter().filter_map(layer).collect()
}

fn ips<const N: usize>(texts: [&str; N]) -> [IpAddr; N] {
    texts.map(|text| text.parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_new_node_gets_its_provider_id_and_labels_and_loses_only_our_taint() {
    let world = started("");
    let instance = world.launch();
    let theirs = json!({"key": "a", "value": "b", "effect": "NoExecute", "timeAdded": "2030-01-01T00:00:00Z"});
    let taints = json!([{"key": UNINITIALISED, "effect": "NoSchedule"}, theirs]);
    let node = world.register(
        Registration::named(&instance.private_dns_name)
            .label("team", "web")
            .patch(&json!({"spec": {"taints": taints}})),
    );
    assert!(world.until("it is initialised", || node.is_initialised()).await < PROMPTLY);
    assert!(!node.addresses().is_empty(), "pods could land before it had addresses");
    world.settle().await;

    assert_eq!(node.provider_id(), Some(format!("aws:///eu-west-1a/{}", instance.id)));
    assert_eq!(node.object()["spec"]["taints"], json!([theirs]));
    let labels = json!({
        "node.kubernetes.io/instance-type": "m6i.large",
        "beta.kubernetes.io/instance-type": "m6i.large",
        "topology.kubernetes.io/zone": "eu-west-1a",
        "failure-domain.beta.kubernetes.io/zone": "eu-west-1a",
        "topology.kubernetes.io/region": "eu-west-1",
        "failure-domain.beta.kubernetes.io/region": "eu-west-1",
        "topology.k8s.aws/zone-id": "euw1-az1",
        "team": "web",
    });
    assert_eq!(json!(node.labels()), labels);
    assert_eq!(node.events(), ["Synced: Node synced successfully"]);
    assert_eq!(world.logged_warnings(), [""; 0]);
    world.assert_quiet_restart().await;
}

#[tokio::test(start_paused = true)]
async fn a_node_is_matched_by_the_id_or_the_address_in_its_name() {
    let world = started("");
    for form in ["ID", "ID.example.com", "ID.eu-west-1.compute.internal", "IP", "IP.example.com"] {
        let instance = world.launch();
        let host = instance.private_dns_name.split('.').next().unwrap();
        let name = form.replace("ID", &instance.id).replace("IP", host);
        let node = world.join(Registration::named(&name)).await;
        assert_eq!(node.provider_id(), Some(instance.provider_id()), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_id_in_any_form_and_a_zone_id_are_kept_as_given() {
    let world = started("");
    for prefix in ["aws:////", "aws:///", ""] {
        let instance = world.launch();
        let id = format!("{prefix}{}", instance.id);
        let node = Registration::of(&instance).provider_id(&id);
        let node = world.join(node.label("topology.k8s.aws/zone-id", "given")).await;
        assert_eq!(node.provider_id(), Some(id));
        assert_eq!(node.labels()["topology.k8s.aws/zone-id"], "given");
        assert_eq!(node.labels()["topology.kubernetes.io/zone"], "eu-west-1a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_matches_only_an_instance_with_the_cluster_tag() {
    let world = started("");
    let instance =
        world.aws.add_instance(InstanceSpec::new(&world.account.private_subnets[0])).unwrap();
    let node = world.register(Registration::named(&instance.private_dns_name));
    sleep(Duration::from_mins(3)).await;
    assert!(!node.is_initialised());
    let [warning] = &world.logged_warnings()[..] else { panic!("not warned once") };
    assert!(warning.contains("0 instances tagged kubernetes.io/cluster/demo"), "{warning}");

    world.tag(&instance.id, &world.account.cluster_tag(), "owned");
    world.until("it is initialised", || node.is_initialised()).await;
}

#[tokio::test(start_paused = true)]
async fn initialisation_waits_for_ec2_to_list_the_instance_and_outlasts_refused_writes() {
    let world = started("");
    world.aws.configure(|settings| settings.lag = Lag::fixed(Duration::from_secs(40)));
    let instance = world.aws.add_instance(world.ordinary_instance().lagged()).unwrap();
    world.kube.refuse_node_writes(2);
    let node = world.register(Registration::of(&instance).not_ready());
    let took = world.until("it is initialised", || node.is_initialised()).await;
    assert!((40..60).contains(&took.as_secs()), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_taint_that_we_have_not_seen_is_not_overwritten_and_conflicts_back_off() {
    let world = started("");
    // A stopped machine makes for a write that replaces the taints.
    let instance = world.launch();
    let node = world.join(Registration::of(&instance).not_ready()).await;
    sleep(PROMPTLY).await;
    world.kube.stall_watches();
    node.patch(&json!({"spec": {"taints": [{"key": "theirs", "effect": "NoSchedule"}]}}));
    world.aws.set_instance_state(&instance.id, InstanceState::Stopped).unwrap();
    let mark = world.mark();
    sleep(Duration::from_mins(2)).await;
    assert!((1..12).contains(&world.node_writes_since(mark)), "{}", world.node_writes_since(mark));

    world.kube.expire_watches();
    world.until("it is tainted", || node.has_taint(SHUT_DOWN)).await;
    assert!(node.has_taint("theirs"));
}

#[tokio::test(start_paused = true)]
async fn topology_becomes_labels_unless_the_first_layer_is_set() {
    let world = started("");
    let node = world.join(Registration::of(&launch_placed(&world, "p5.48xlarge"))).await;
    assert_eq!(layers(&node), ["1 nn-top", "2 nn-rack"]);

    let preset = Registration::of(&launch_placed(&world, "p5.48xlarge"));
    let node = world.join(preset.label(&format!("{LAYER}1"), "given")).await;
    assert_eq!(layers(&node), ["1 given"]);
}

#[tokio::test(start_paused = true)]
async fn a_topology_error_holds_up_only_the_types_that_need_it() {
    let custom = "SupportedTopologyInstanceTypePattern = ^m6i";
    for (config, needs, other) in
        [("", "trn1.32xlarge", "m6i.large"), (custom, "m6i.large", "p5.48xlarge")]
    {
        let world = started(config);
        break_calls(&world, Match::action(TOPOLOGY).always());
        let waiting = world.register(Registration::of(&launch_placed(&world, needs)));
        let node = world.join(Registration::of(&launch_placed(&world, other))).await;
        sleep(Duration::from_mins(2)).await;
        assert_eq!(layers(&node), [""; 0]);
        assert!(!waiting.is_initialised());
        assert_eq!(world.logged_warnings().len(), 1);

        world.aws.clear_faults();
        world.until("it is initialised", || waiting.is_initialised()).await;
        assert_eq!(layers(&waiting), ["1 nn-top", "2 nn-rack"]);
    }
}

#[tokio::test(start_paused = true)]
async fn topology_that_is_refused_or_empty_holds_up_nothing_and_is_asked_for_once() {
    for refusal in [Some("UnauthorizedOperation"), Some("UnsupportedOperation"), None] {
        let world = started("");
        if let Some(code) = refusal {
            world.aws.fail(Match::action(TOPOLOGY).always(), StatusCode::BAD_REQUEST, code);
        }
        for _ in 0..3 {
            let instance =
                refusal.map_or_else(|| world.launch(), |_| launch_placed(&world, "p5.48xlarge"));
            assert_eq!(layers(&world.join(Registration::of(&instance)).await), [""; 0]);
        }
        assert_eq!(world.aws.calls_matching(&Match::action(TOPOLOGY)).len(), 1, "{refusal:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn addresses_follow_the_ip_families_and_then_the_device_index() {
    let v4 = [
        "InternalIP 10.0.0.4",
        "InternalIP 10.0.1.1",
        "InternalIP 10.0.0.6",
        "InternalIP 10.0.0.5",
        "InternalIP 10.0.1.2",
        "ExternalIP 198.18.0.4",
        "InternalDNS ip-10-0-0-4.eu-west-1.compute.internal",
        "Hostname ip-10-0-0-4.eu-west-1.compute.internal",
        "ExternalDNS ec2-198-18-0-4.eu-west-1.compute.amazonaws.com",
    ];
    let v6 = ["InternalIP 2001:db8::1", "InternalIP 2001:db8::3"];
    for (config, expected) in [
        ("", v4.to_vec()),
        ("NodeIPFamilies = ipv4\nNodeIPFamilies = ipv6", [&v4[..], &v6].concat()),
        ("NodeIPFamilies = ipv6\nNodeIPFamilies = ipv4", [&v6[..], &v4].concat()),
        ("NodeIPFamilies = ipv6", [&v6[..], &["Hostname kubelets"]].concat()),
    ] {
        let world = started(config);
        let public = InstanceSpec::new(&world.account.public_subnets[0]);
        let instance = world.aws.add_instance(public).unwrap();
        let id = &instance.id;
        world.aws.assign_addresses(id, &ips(["10.0.1.1", "2001:db8::1", "2001:db8::2"])).unwrap();
        world.aws.attach_interface(id, 2, &ips(["10.0.1.2", "2001:db8::3"])).unwrap();
        world.aws.attach_interface(id, 1, &[]).unwrap();
        let status =
            json!({"status": {"addresses": [{"type": "Hostname", "address": "kubelets"}]}});
        let node = world.join(Registration::of(&instance).patch(&status)).await;
        assert_eq!(node.addresses(), expected, "{config}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_kubelets_node_ip_goes_first_and_displaces_its_type() {
    let world = started("NodeIPFamilies = ipv4\nNodeIPFamilies = ipv6");
    for given in ["10.0.1.1", "2001:db8::1,10.0.1.1"] {
        let instance = world.launch();
        world.aws.assign_addresses(&instance.id, &ips(["10.0.1.1", "2001:db8::1"])).unwrap();
        let node = world.join(Registration::of(&instance).node_ip(given)).await;
        let names =
            ["InternalDNS", "Hostname"].map(|kind| format!("{kind} {}", instance.private_dns_name));
        let expected = given.split(',').map(|ip| format!("InternalIP {ip}")).chain(names);
        assert_eq!(node.addresses(), expected.collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_ip_that_the_machine_lacks_holds_the_node_up_until_it_is_corrected() {
    for wrong in ["192.0.2.9", "nonsense"] {
        let world = started("");
        let (instance, mark) = (world.launch(), world.mark());
        let node = world.register(Registration::of(&instance).node_ip(wrong));
        sleep(Duration::from_mins(10)).await;
        world.assert_no_writes(mark);
        let [warning] = &world.logged_warnings()[..] else { panic!("not warned once") };
        assert!(warning.contains(wrong), "{warning}");

        node.patch(&json!({"metadata": {"annotations": null}}));
        assert!(world.until("it is initialised", || node.is_initialised()).await < PROMPTLY);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_brings_new_addresses_and_copies_beta_labels() {
    let world = started("");
    let instance = world.launch();
    let node = world.join(Registration::of(&instance)).await;
    let added = world.aws.attach_interface(&instance.id, 1, &[]).unwrap();
    node.patch(&json!({"metadata": {"labels": {"beta.kubernetes.io/instance-type": "edited"}}}));
    sleep(CHECK_PERIOD + PROMPTLY).await;
    assert_eq!(node.addresses()[1], format!("InternalIP {added}"));
    assert_eq!(node.labels()["node.kubernetes.io/instance-type"], "edited");

    let before = node.addresses();
    world.aws.omit_from_instance(&instance.id, &["networkInterfaceSet", "privateDnsName"]).unwrap();
    sleep(CHECK_PERIOD + PROMPTLY).await;
    assert_eq!(node.addresses(), before, "an empty list must change nothing");
}

#[tokio::test(start_paused = true)]
async fn heartbeats_cost_nothing() {
    let world = started("");
    let node = world.join(Registration::of(&world.launch())).await;
    let mark = world.mark();
    for _ in 0..24 {
        node.set_ready(true);
        sleep(Duration::from_secs(10)).await;
    }
    assert_eq!(world.calls_since(mark), []);
    world.assert_no_writes(mark);
}

#[tokio::test(start_paused = true)]
async fn a_fargate_node_lives_as_long_as_its_interface() {
    let world = started("");
    world.change_policy(|policy| policy.allow("ec2:DescribeNetworkInterfaces"));
    let interface = world.aws.add_fargate_interface(&world.account.private_subnets[0]).unwrap();
    let host = "ip-10-0-48-4.eu-west-1.compute.internal";
    let node = world.join(Registration::named(&format!("fargate-{host}"))).await;
    assert_eq!(node.provider_id(), Some(format!("aws:///eu-west-1a/fargate-{host}")));
    assert_eq!(
        node.addresses(),
        ["InternalIP 10.0.48.4".to_owned(), format!("InternalDNS {host}")]
    );
    assert_eq!(node.labels()["topology.kubernetes.io/zone"], "eu-west-1a");
    assert_eq!(node.labels().get("node.kubernetes.io/instance-type"), None);

    node.set_ready(false);
    sleep(Duration::from_mins(6)).await;
    assert!(node.has_taint(SHUT_DOWN));
    world.aws.remove_fargate_interface(&interface.id);
    assert!(world.until_deleted(&node).await >= Duration::from_mins(5));
}

/// As in a real cluster, they register over half a minute and are not Ready at first.
#[tokio::test(start_paused = true)]
async fn a_thousand_joining_nodes_cost_under_a_hundred_calls() {
    let world = started("");
    let mut nodes = Vec::new();
    for index in 0..1000 {
        let instance = world.aws.add_instance(world.account.node(index).lagged()).unwrap();
        let registration = match index % 2 {
            0 => Registration::of(&instance),
            _ => Registration::named(&instance.private_dns_name),
        };
        nodes.push(world.register(registration.not_ready()));
        if let Some(earlier) = index.checked_sub(300) {
            nodes[earlier].set_ready(true);
        }
        sleep(Duration::from_millis(30)).await;
    }
    for node in &nodes {
        node.set_ready(true);
    }
    let all_initialised = || {
        nodes.retain(|node| !node.is_initialised());
        nodes.is_empty()
    };
    world.until("all are initialised", all_initialised).await;
    let calls = world.aws.call_count();
    println!("{calls} calls");
    assert!(calls < 100, "{calls} calls");
}
