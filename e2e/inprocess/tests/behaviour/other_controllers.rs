//! Services that are not ours to serve.

use crate::prelude::*;

fn with_their_address(manifest: Manifest) -> Manifest {
    manifest
        .patch(&json!({"status": {"loadBalancer": {"ingress": [{"hostname": "theirs.example"}]}}}))
}

#[tokio::test(start_paused = true)]
async fn services_of_other_types_and_classes_are_never_touched() {
    let world = World::running();
    let mark = world.mark();
    let services = [
        world.apply(Network.numbered(1).cluster_ip()),
        world.apply(Network.numbered(2).spec("type", "NodePort")),
        world.apply(with_their_address(
            Network.numbered(3).spec("loadBalancerClass", "service.k8s.aws/nlb"),
        )),
    ];
    world.add_node();
    world.await_check().await;
    world.remove_all(&services).await;
    world.settle().await;
    assert_eq!(world.calls_since(mark), []);
    assert_eq!(world.kube.writes(Resource::Services) + world.kube.writes(Resource::Events), 0);
}

#[tokio::test(start_paused = true)]
async fn an_external_type_gets_no_load_balancer_and_keeps_the_other_controllers_address() {
    for value in ["external", "nlb-ip"] {
        let world = World::running();
        let mark = world.mark();
        let manifest = Classic
            .web()
            .with("type", value)
            .with("nlb-target-type", "ip")
            .with("scheme", "internal");
        let web = world.create(with_their_address(manifest)).await;
        world.add_node();
        world.await_check().await;
        assert_eq!(world.calls_since(mark), []);
        assert_eq!(world.hostname(&web).as_deref(), Some("theirs.example"));
        assert_eq!(world.warnings(&web), [""; 0]);

        world.remove(&web).await;
        world.assert_no_aws_writes(mark);
    }
}

#[tokio::test(start_paused = true)]
async fn the_finalizer_comes_off_a_service_of_another_class_only_when_it_is_deleted() {
    let world = World::running();
    let mark = world.mark();
    let manifest = Network.web().spec("loadBalancerClass", "example.com/metal");
    let web = world
        .create(with_their_address(
            manifest.patch(&json!({"metadata": {"finalizers": [FINALIZER]}})),
        ))
        .await;
    assert!(world.has_finalizer(&web));
    world.remove(&web).await;
    world.assert_no_aws_writes(mark);
}
