//! A crash before or after any one write, to AWS or to the Service, changes nothing in the end.

use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Create,
    EditPorts,
    SupplyGroup,
    Delete,
}

/// Brings a world to where the operation has been asked for and the controller has yet to see it.
async fn begin(kind: Kind, operation: Operation) -> (World, Service) {
    let world = World::configured(MANAGED);
    // A shorter wait than usual, because every poll costs real time in each of hundreds of runs.
    world.aws.set_linger(Duration::from_secs(8));
    let manifest = kind.web().ranges(&[OFFICE]).with("cross-zone-load-balancing-enabled", "true");
    let web = world.apply(manifest);
    if operation != Operation::Create {
        world.settle().await;
    }
    match operation {
        Operation::Create => {}
        Operation::EditPorts => world.edit(&web, |it| it.ports(&[(80, 30081), (443, 30443)])),
        Operation::SupplyGroup => {
            let group = world.add_front_group("front");
            world.edit(&web, |it| it.with("security-groups", &group));
        }
        Operation::Delete => world.delete(&web),
    }
    (world, web)
}

/// Everything that the operation decides, without the ids that AWS picks.
async fn end_state(world: &World, web: &Service) -> Vec<String> {
    if world.object(web).is_some_and(|it| it["metadata"].get("deletionTimestamp").is_some()) {
        world.until_released(web).await;
    }
    world.settle().await;
    let mut state = world.leftovers();
    if world.object(web).is_some() {
        world.assert_serving(web);
        let balancer = world.balancer(web);
        let rules: Vec<_> = balancer.groups.iter().map(|group| world.rules(group)).collect();
        let checks: Vec<_> =
            balancer.listeners.values().map(|it| (&it.check, it.interval)).collect();
        let (routes, problem) = (balancer.routes(), world.condition(web, "Degraded"));
        state.push(format!("{routes} {checks:?} {rules:?} {problem:?}"));
        state.push(format!("{:?} {:?} {:?}", balancer.subnets, balancer.attributes, balancer.tags));
    }
    state
}

/// Crashes at each write in turn, then restarts: once as things are, once with the Service deleted.
async fn crash_at_every_write(kind: Kind, operation: Operation) {
    let (world, web) = begin(kind, operation).await;
    let clean = end_state(&world, &web).await;
    drop(world);

    let deletions: &[bool] = if operation == Operation::Delete { &[false] } else { &[false, true] };
    for writes in 0.. {
        for moment in [Moment::BeforeSending, Moment::AfterSending] {
            for &deletes in deletions {
                let case = format!("crashed {moment:?} write {writes}, then deleted: {deletes}");
                println!("{case}");
                let (world, web) = begin(kind, operation).await;
                world.controller().crash_at(writes, moment);
                tokio::select! {
                    biased;
                    _ = world.until("it crashes", || world.controller().has_crashed()) => {}
                    () = world.settle() => return assert!(writes >= 2, "only {writes} writes"),
                }
                if deletes {
                    world.delete(&web);
                }
                world.start();
                let expected = if deletes { &[][..] } else { &clean };
                assert_eq!(end_state(&world, &web).await, expected, "{case}");
            }
        }
    }
}

macro_rules! crash_tests {
    ($($name:ident: $kind:expr, $operation:ident;)+) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            crash_at_every_write($kind, Operation::$operation).await;
        }
    )+};
}

crash_tests! {
    creating_a_classic_load_balancer_survives_a_crash_at_any_write: Classic, Create;
    creating_an_nlb_survives_a_crash_at_any_write: Network, Create;
    editing_classic_ports_survives_a_crash_at_any_write: Classic, EditPorts;
    editing_nlb_ports_survives_a_crash_at_any_write: Network, EditPorts;
    swapping_a_classic_group_survives_a_crash_at_any_write: Classic, SupplyGroup;
    swapping_an_nlbs_group_survives_a_crash_at_any_write: Network, SupplyGroup;
    deleting_a_classic_load_balancer_survives_a_crash_at_any_write: Classic, Delete;
    deleting_an_nlb_survives_a_crash_at_any_write: Network, Delete;
}
