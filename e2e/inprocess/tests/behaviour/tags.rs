//! Ownership tags, and the user's own.

use evenkeel_sim::snapshot::Tags;

use crate::prelude::*;

const EXTRA: &str = "additional-resource-tags";

/// The tags of every resource made for the Service.
fn all_tags(world: &World, web: &Service) -> Vec<Tags> {
    let (aws, balancer) = (world.aws.snapshot(), world.balancer(web));
    let groups = balancer.groups.iter().map(|id| world.group(id).tags);
    let listeners =
        aws.network_load_balancers.into_values().flat_map(|it| it.listeners.into_values());
    let target_groups = aws.target_groups.into_values().map(|group| group.tags);
    groups
        .chain(listeners.map(|it| it.tags))
        .chain(target_groups)
        .chain([balancer.tags.clone()])
        .collect()
}

#[track_caller]
fn assert_tag_everywhere(world: &World, web: &Service, key: &str, value: Option<&str>) {
    let tags = all_tags(world, web);
    assert!(tags.iter().all(|tags| tags.get(key).map(String::as_str) == value), "{key}: {tags:?}");
}

fn allow_untagging(world: &World) {
    world.grant(BEYOND_THE_POLICY);
    world.aws.configure(|it| it.iam = it.iam.take().map(|policy| policy.allow("ec2:DeleteTags")));
}

#[tokio::test(start_paused = true)]
async fn our_tags_follow_the_annotation_on_every_resource_and_leave_other_peoples() {
    for (kind, config) in VARIANTS {
        let world = World::configured(config);
        allow_untagging(&world);
        let web = world.create(kind.web().with(EXTRA, "team=web")).await;
        assert_tag_everywhere(&world, &web, "team", Some("web"));
        world.act_on(&web, "AddTags", "Tags.member.1.Key=audit Tags.member.1.Value=passed");

        world.update(&web, |it| it.with(EXTRA, "team=shop, bare")).await;
        assert_tag_everywhere(&world, &web, "team", Some("shop"));
        assert_tag_everywhere(&world, &web, "bare", Some(""));
        world.assert_quiet_restart().await;

        world.update(&web, |it| it.without(EXTRA)).await;
        assert_tag_everywhere(&world, &web, "team", None);
        assert_tag_everywhere(&world, &web, "kubernetes.io/cluster/demo", Some("owned"));
        assert_eq!(world.balancer(&web).tags["audit"], "passed");
        world.assert_healthy(&web);
        world.assert_quiet_restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn under_the_go_policy_a_tag_can_change_and_its_removal_names_the_permission() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web().with(EXTRA, "team=web,stage=test")).await;
        world.update(&web, |it| it.with(EXTRA, "team=shop")).await;
        assert_tag_everywhere(&world, &web, "team", Some("shop"));
        world.assert_warned(&web, &["elasticloadbalancing:RemoveTags"]);
        world.await_check().await;
        assert_eq!(world.warnings(&web).iter().filter(|it| it.contains("RemoveTags")).count(), 1);
        world.assert_serving(&web);

        allow_untagging(&world);
        world.await_check().await;
        assert_tag_everywhere(&world, &web, "stage", None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_user_cannot_override_the_ownership_tags() {
    for kind in KINDS {
        let world = World::running();
        let forged = "kubernetes.io/cluster/demo=shared,kubernetes.io/service-name=bank/vault";
        let web = world.create(kind.web().with(EXTRA, forged)).await;
        assert_tag_everywhere(&world, &web, "kubernetes.io/cluster/demo", Some("owned"));
        assert_eq!(world.balancer(&web).tags["kubernetes.io/service-name"], "default/web");

        allow_untagging(&world);
        world.update(&web, |it| it.without(EXTRA)).await;
        assert_tag_everywhere(&world, &web, "kubernetes.io/cluster/demo", Some("owned"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_with_an_equals_sign_is_kept_whole_with_a_warning() {
    for kind in KINDS {
        let world = World::running();
        let web = world.create(kind.web().with(EXTRA, "query=a=b")).await;
        assert_tag_everywhere(&world, &web, "query", Some("a=b"));
        world.assert_warned(&web, &["DiffersFromGoController", EXTRA]);
        world.assert_quiet_restart().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_legacy_cluster_gets_both_ownership_tags() {
    for (kind, config) in VARIANTS {
        let world = World::configured(&format!("KubernetesClusterTag = demo\n{config}"));
        let web = world.create(kind.web()).await;
        assert_tag_everywhere(&world, &web, "KubernetesCluster", Some("demo"));
        assert_tag_everywhere(&world, &web, "kubernetes.io/cluster/demo", Some("owned"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_legacy_tag_alone_marks_instances_and_groups_as_the_clusters() {
    for kind in KINDS {
        let world = World::running();
        let nodes = &world.account.node_security_group;
        let ssh = world.add_group("ssh");
        world.aws.set_instance_groups(&world.nodes[0].id, &[nodes, &ssh]).unwrap();
        for id in [&world.nodes[0].id, nodes] {
            world.untag(id, &world.account.cluster_tag());
            world.tag(id, "KubernetesCluster", "demo");
        }
        let web = world.create(kind.web()).await;
        world.assert_healthy(&web);
        assert!(world.rules(&ssh).is_empty());
        assert_tag_everywhere(&world, &web, "KubernetesCluster", None);
        world.remove(&web).await;
        world.assert_nothing_left();
    }
}
