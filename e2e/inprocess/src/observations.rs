//! What a test can see of a world, and the assertions that many tests share.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use evenkeel_sim::snapshot::{Instance, Rule, SecurityGroup, Source};
use evenkeel_sim::{Call, Match, Snapshot};
use parking_lot::Mutex;
use serde_json::Value;

use crate::api_server::items;
use crate::{ApiServer, Balancer, FINALIZER, Resource, Service, World};

/// In 192.0.2.0/24, the range that tests allow.
const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
/// In no range that a test names.
const STRANGER: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1));

/// A point in the history of calls.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub call: usize,
    service_writes: usize,
    node_writes: usize,
}

/// The AWS writes after which a port carried the wrong traffic.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// A client in 192.0.2.0/24 reached no Node.
    pub blocked: Vec<String>,
    /// A client in none of the source ranges reached one.
    pub exposed: Vec<String>,
}

/// Kubernetes.
impl World {
    pub fn object(&self, service: &Service) -> Option<Value> {
        let object = self.kube.get(Resource::Services, &service.name);
        object.filter(|object| object["metadata"]["uid"] == service.uid)
    }

    pub fn has_finalizer(&self, service: &Service) -> bool {
        let object = self.object(service).unwrap_or_default();
        items(&object["metadata"]["finalizers"]).contains(&FINALIZER.into())
    }

    pub fn hostname(&self, service: &Service) -> Option<String> {
        let ingress = &self.object(service)?["status"]["loadBalancer"]["ingress"];
        ingress[0]["hostname"].as_str().map(str::to_owned)
    }

    /// The condition `evenkeel.io/<name>`, as `Reason: message`.
    pub fn condition(&self, service: &Service, name: &str) -> Option<String> {
        let (object, kind) = (self.object(service)?, format!("evenkeel.io/{name}"));
        items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind).map(summary)
    }

    /// Every Event, repeats included, as `Reason: message`.
    pub fn events(&self, service: &Service) -> Vec<String> {
        self.kube.events_where(|event| event["involvedObject"]["uid"] == service.uid)
    }

    pub fn warnings(&self, service: &Service) -> Vec<String> {
        self.kube.events_where(|it| {
            it["type"] == "Warning" && it["involvedObject"]["uid"] == service.uid
        })
    }

    pub fn node_warnings(&self, node: &Instance) -> Vec<String> {
        self.kube
            .events_where(|it| it["type"] == "Warning" && it["involvedObject"]["name"] == node.id)
    }
}

impl ApiServer {
    pub(crate) fn events_where(&self, wanted: impl Fn(&Value) -> bool) -> Vec<String> {
        let events = self.list(Resource::Events).into_iter().filter(wanted);
        let repeats =
            |event: Value| (0..event["count"].as_u64().unwrap()).map(move |_| summary(&event));
        events.flat_map(repeats).collect()
    }
}

fn summary(note: &Value) -> String {
    format!("{}: {}", note["reason"].as_str().unwrap(), note["message"].as_str().unwrap())
}

/// AWS.
impl World {
    pub fn find_balancer(&self, service: &Service) -> Option<Balancer> {
        Balancer::find(&self.aws.snapshot(), &service.balancer_name())
    }

    #[track_caller]
    pub fn balancer(&self, service: &Service) -> Balancer {
        self.find_balancer(service).expect("the Service has no load balancer")
    }

    /// The targets, which must be the same behind every listener.
    #[track_caller]
    pub fn targets(&self, service: &Service) -> BTreeSet<String> {
        let balancer = self.balancer(service);
        let targets = &balancer.first().targets;
        assert!(balancer.listeners.values().all(|listener| listener.targets == *targets));
        targets.clone()
    }

    /// The security group that was made for the load balancer.
    #[track_caller]
    pub fn own_group(&self, service: &Service) -> SecurityGroup {
        let groups = self.balancer(service).groups.into_iter().map(|id| self.group(&id));
        groups.into_iter().find(is_generated).expect("the load balancer has no group of its own")
    }

    #[track_caller]
    pub fn group(&self, id: &str) -> SecurityGroup {
        self.aws.snapshot().security_groups.remove(id).expect("no such security group")
    }

    /// A group's rules, each like `tcp 30080 0.0.0.0/0 <description>` or `all <group name>`.
    pub fn rules(&self, group: &str) -> BTreeSet<String> {
        let aws = self.aws.snapshot();
        aws.security_groups[group].rules.iter().map(|rule| spell(&aws, rule)).collect()
    }

    /// The rules of the node group, without the one from itself that the installer made.
    pub fn node_rules(&self) -> BTreeSet<String> {
        let mut rules = self.rules(&self.account.node_security_group);
        assert!(rules.remove("all nodes.demo"), "the installer's own rule was revoked");
        rules
    }

    /// Whether a client in none of the ranges that tests name gets through.
    pub fn is_open_to_all(&self, service: &Service) -> bool {
        let (aws, balancer) = (self.aws.snapshot(), self.balancer(service));
        balancer.listeners.keys().any(|port| !balancer.reached(&aws, STRANGER, *port).is_empty())
    }

    /// Every load balancer, target group, generated security group and added node rule.
    pub fn leftovers(&self) -> Vec<String> {
        let aws = self.aws.snapshot();
        let names =
            aws.classic_load_balancers.into_keys().chain(aws.network_load_balancers.into_keys());
        let groups = aws.security_groups.into_values().filter(is_generated).map(|group| group.name);
        names.chain(aws.target_groups.into_keys()).chain(groups).chain(self.node_rules()).collect()
    }

    /// Tries a port after every AWS write from now on.
    pub fn follow_traffic(&self, service: &Service, port: u16) -> impl Fn() -> Traffic + use<> {
        let (name, traffic) = (service.balancer_name(), Arc::<Mutex<Traffic>>::default());
        let seen = traffic.clone();
        self.aws.observe(move |call, aws| {
            let balancer = Balancer::find(aws, &name);
            let passes = |from| balancer.iter().any(|it| !it.reached(aws, from, port).is_empty());
            let mut traffic = traffic.lock();
            traffic.blocked.extend((!passes(CLIENT)).then(|| call.action.clone()));
            traffic.exposed.extend(passes(STRANGER).then(|| call.action.clone()));
        });
        move || seen.lock().clone()
    }
}

fn is_generated(group: &SecurityGroup) -> bool {
    group.name.starts_with("k8s-")
}

fn spell(aws: &Snapshot, rule: &Rule) -> String {
    let traffic = match rule.from_port.zip(rule.to_port) {
        None => "all".to_owned(),
        Some((from, to)) if from == to => format!("{} {from}", rule.protocol),
        Some((from, to)) => format!("{} {from}-{to}", rule.protocol),
    };
    let source = match &rule.source {
        Source::Group(id) => aws.security_groups[id].name.clone(),
        source => source.to_string(),
    };
    let description = rule.description.as_deref().unwrap_or_default();
    format!("{traffic} {source} {description}").trim_end().to_owned()
}

/// Calls.
impl World {
    pub fn mark(&self) -> Mark {
        Mark {
            call: self.aws.call_count(),
            service_writes: self.kube.writes(Resource::Services),
            node_writes: self.kube.writes(Resource::Nodes),
        }
    }

    pub fn calls_since(&self, mark: Mark) -> Vec<Call> {
        self.aws.calls_matching(&Match::any().since(mark.call))
    }

    /// The action of every AWS write that was sent, refused ones included.
    pub fn writes_since(&self, mark: Mark) -> Vec<String> {
        let writes = self.aws.calls_matching(&Match::writes().since(mark.call));
        writes.into_iter().map(|call| call.action).collect()
    }

    pub fn service_writes_since(&self, mark: Mark) -> usize {
        self.mark().service_writes - mark.service_writes
    }

    pub fn node_writes_since(&self, mark: Mark) -> usize {
        self.mark().node_writes - mark.node_writes
    }
}

/// Assertions.
impl World {
    /// The status shows the load balancer, and on every port a client reaches exactly the Nodes.
    #[track_caller]
    pub fn assert_serving(&self, service: &Service) {
        self.assert_reaches(service, &self.node_ids());
    }

    #[track_caller]
    pub fn assert_reaches(&self, service: &Service, instances: &BTreeSet<String>) {
        let (aws, balancer) = (self.aws.snapshot(), self.balancer(service));
        assert_eq!(self.hostname(service), Some(balancer.dns_name.clone()));
        assert_eq!(self.targets(service), *instances, "the targets are wrong");
        for port in balancer.listeners.keys() {
            assert_eq!(balancer.reached(&aws, CLIENT, *port), *instances, "port {port} is blocked");
        }
    }

    /// Serving, with no problem to report.
    #[track_caller]
    pub fn assert_healthy(&self, service: &Service) {
        self.assert_serving(service);
        assert_eq!(self.condition(service, "Degraded"), None);
    }

    #[track_caller]
    pub fn assert_all_healthy(&self, services: &[Service]) {
        for service in services {
            self.assert_healthy(service);
        }
    }

    /// One Warning Event has all of these words, and so has the condition.
    #[track_caller]
    pub fn assert_warned(&self, service: &Service, words: &[&str]) {
        let has_words = |text: &String| words.iter().all(|word| text.contains(word));
        let (condition, warnings) = (self.condition(service, "Degraded"), self.warnings(service));
        assert!(condition.iter().any(has_words), "{words:?} not in the condition {condition:?}");
        assert!(warnings.iter().any(has_words), "{words:?} in none of {warnings:?}");
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.leftovers(), [""; 0], "resources were left behind");
    }

    #[track_caller]
    pub fn assert_no_aws_writes(&self, since: Mark) {
        assert_eq!(self.writes_since(since), [""; 0], "AWS was written to");
    }

    #[track_caller]
    pub fn assert_no_writes(&self, since: Mark) {
        self.assert_no_aws_writes(since);
        assert_eq!(self.service_writes_since(since), 0, "a Service was written to");
        assert_eq!(self.node_writes_since(since), 0, "a Node was written to");
    }

    /// A restart writes nothing: to AWS, to a Service or a Node, or as an Event.
    pub async fn assert_quiet_restart(&self) {
        let (mark, events) = (self.mark(), self.kube.writes(Resource::Events));
        self.restart().await;
        assert!(self.aws.call_count() > mark.call, "the restarted controller never looked at AWS");
        self.assert_no_writes(mark);
        assert_eq!(self.kube.writes(Resource::Events), events, "the restart made Events");
    }
}
