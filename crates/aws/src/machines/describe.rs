//! An instance or a Fargate interface, as a Node's machine.

use std::fmt::Display;

use evenkeel_core::node::{Address, AddressType};
use evenkeel_core::provider::Machine;

use crate::model::{Instance, InstanceState, Interface, IpFamily, Names, Zone};

pub(super) fn instance(instance: &Instance, region: &str, families: &[IpFamily]) -> Machine {
    Machine {
        instance_type: instance.kind.clone(),
        stopped: instance.state == InstanceState::Stopped,
        addresses: addresses(&instance.interfaces, &instance.names, families),
        ..placed(&instance.id, instance.zone.as_ref(), region)
    }
}

/// Fargate shows no state. Its Node is tainted as soon as it is not Ready, as with the Go controller.
pub(super) fn fargate(
    id: &str,
    interface: &Interface,
    zone: Option<&Zone>,
    name: Option<&String>,
    region: &str,
    families: &[IpFamily],
) -> Machine {
    let mut addresses = addresses(std::slice::from_ref(interface), &Names::default(), families);
    addresses.extend(name.map(|name| address(AddressType::InternalDNS, name)));
    Machine { addresses, stopped: true, ..placed(id, zone, region) }
}

fn placed(id: impl Display, zone: Option<&Zone>, region: &str) -> Machine {
    let zone = zone.map(String::from);
    Machine {
        provider_id: format!("aws:///{}/{id}", zone.as_deref().unwrap_or_default()),
        instance_type: None,
        zone,
        region: Some(region.to_owned()),
        addresses: Vec::new(),
        stopped: false,
        labels: Ok(Vec::new()),
    }
}

/// Kubernetes takes the first address of each type, so the order matters.
fn addresses(interfaces: &[Interface], names: &Names, families: &[IpFamily]) -> Vec<Address> {
    use AddressType::{ExternalDNS, ExternalIP, Hostname, InternalDNS, InternalIP};
    let of_family = |family: &IpFamily| -> Vec<_> {
        if *family == IpFamily::V6 {
            return interfaces
                .iter()
                .filter_map(|interface| Some(address(InternalIP, interface.ipv6.first()?)))
                .collect();
        }
        let private = interfaces
            .iter()
            .flat_map(|interface| &interface.ipv4)
            .map(|ip| address(InternalIP, ip));
        let others = [
            (ExternalIP, &names.public_address),
            (InternalDNS, &names.private_name),
            (Hostname, &names.private_name),
            (ExternalDNS, &names.public_name),
        ];
        private
            .chain(
                others.into_iter().filter_map(|(kind, value)| Some(address(kind, value.as_ref()?))),
            )
            .collect()
    };
    families.iter().flat_map(of_family).collect()
}

fn address(kind: AddressType, value: impl Display) -> Address {
    Address { r#type: kind, address: value.to_string().into() }
}
