//! Edits, deletions, Node changes and crashes at random, on an AWS that fails at random.
//! `EVENKEEL_SEED` picks another history.

use evenkeel_sim::RandomFaults;
use fastrand::Rng;

use crate::prelude::*;

const SLOTS: u16 = 4;
const STEPS: usize = 40;

/// Each slot has nodePorts of its own, and keeps its kind, which cannot be edited.
fn edited(manifest: Manifest, slot: u16, rng: &mut Rng) -> Manifest {
    let base = 31000 + 20 * slot;
    let maybe = |rng: &mut Rng, value| rng.bool().then_some(value);
    match rng.u8(0..7) {
        0 => manifest
            .ports(&[(80, base + rng.u16(0..3)), (443, base + rng.u16(3..6))][..rng.usize(1..=2)]),
        1 => manifest.ranges(&[OFFICE, PARTNER][..rng.usize(0..=2)]),
        2 => manifest.local(base + rng.u16(10..12)),
        3 => manifest.cluster(),
        4 => {
            manifest.set("ssl-cert", rng.choice([None, Some(CERTIFICATE), Some(RENEWED)]).unwrap())
        }
        5 => manifest.set("cross-zone-load-balancing-enabled", maybe(rng, "true")),
        _ => manifest.set("additional-resource-tags", maybe(rng, "team=web")),
    }
}

/// Returns the Services that should exist afterwards.
async fn churn(world: &World, rng: &mut Rng) -> Vec<Service> {
    let mut services: Vec<Option<Service>> = (0..SLOTS).map(|_| None).collect();
    let (mut nodes, mut created) = (world.nodes.clone(), 0);
    for _ in 0..STEPS {
        let slot = rng.u16(0..SLOTS);
        let current = &mut services[usize::from(slot)];
        match (rng.u8(0..10), &*current) {
            (0, _) => nodes.push(world.add_node()),
            (1, _) if nodes.len() > 1 => world.delete_node(&nodes.remove(rng.usize(..nodes.len()))),
            (2, _) => {
                world.crash();
                world.start();
            }
            (3, Some(service)) => {
                world.delete(service);
                *current = None;
            }
            (_, Some(service)) => world.edit(service, |it| edited(it, slot, rng)),
            (_, None) => {
                created += 1;
                let manifest = KINDS[usize::from(slot % 2)].numbered(created);
                let manifest = manifest.ports(&[(80, 31000 + 20 * slot)]);
                *current = Some(world.apply(edited(manifest, slot, rng)));
            }
        }
        let longest = rng.choice([300, 3000, 20_000]).unwrap();
        sleep(Duration::from_millis(rng.u64(..longest))).await;
    }
    services.into_iter().flatten().collect()
}

#[tokio::test(start_paused = true)]
async fn once_the_faults_stop_aws_matches_the_services_and_nothing_is_left_over() {
    for (history, config) in (0..).zip(["", MANAGED, SHARED_PROBE]) {
        let world = World::configured(config);
        world.aws.configure(|settings| (settings.quotas, settings.iam) = (Quotas::RAISED, None));
        world.aws.set_random_faults(RandomFaults::each(0.04));
        let services = churn(&world, &mut Rng::with_seed(fastrand::u64(..) ^ history)).await;

        world.aws.clear_faults();
        world.await_check().await;
        world.await_check().await;
        world.assert_all_healthy(&services);
        world.assert_quiet_restart().await;
        world.remove_all(&services).await;
        world.assert_nothing_left();
    }
}
