//! Network Load Balancers, their listeners, and the tags of any ELBv2 resource.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_elasticloadbalancingv2::types as sdk;

use super::{Aws, all_pages, ids, number, required, send, strings, tag};
use crate::gateway::{Action, Api, Result};
use crate::model::{
    AccessLog, Addresses, Arn, Attributes, Frame, Front, GroupId, LoadBalancerName, Network,
    NetworkListener, Placement, Protocol, Scheme, Tags,
};

const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
const LOG_ENABLED: &str = "access_logs.s3.enabled";
const LOG_BUCKET: &str = "access_logs.s3.bucket";
const LOG_PREFIX: &str = "access_logs.s3.prefix";
const MAX_ARNS_PER_CALL: usize = 20;

impl Aws<'_> {
    /// One by name, which is an error if it does not exist, or all in the region. Without listeners.
    pub async fn networks(
        self,
        name: Option<&LoadBalancerName>,
    ) -> Result<Vec<(LoadBalancerName, Network)>> {
        all_pages(|marker| async move {
            let request = self
                .clients
                .elbv2
                .describe_load_balancers()
                .set_names(name.map(|n| vec![n.into()]));
            let page = send!(self, ElbV2, "DescribeLoadBalancers", request.set_marker(marker))?;
            Ok((page.load_balancers().iter().filter_map(network).collect(), page.next_marker))
        })
        .await
    }

    /// Returns the ARN and the hostname.
    pub async fn create_network(
        self,
        name: &LoadBalancerName,
        frame: &Frame,
    ) -> Result<(Arn, Option<String>)> {
        let request = self
            .clients
            .elbv2
            .create_load_balancer()
            .name(name)
            .r#type(sdk::LoadBalancerTypeEnum::Network)
            .set_scheme(
                (frame.scheme == Scheme::Internal).then_some(sdk::LoadBalancerSchemeEnum::Internal),
            )
            .set_subnet_mappings(Some(mappings(&frame.placement)))
            .set_security_groups(
                Some(strings(&frame.security_groups)).filter(|groups| !groups.is_empty()),
            )
            .set_tags(frame.tags.as_ref().map(sdk_tags));
        let reply = send!(self, ElbV2, "CreateLoadBalancer", request)?;
        let created = reply
            .load_balancers()
            .first()
            .and_then(|lb| Some((lb.load_balancer_arn()?.into(), lb.dns_name.clone())));
        required(created, Action { api: Api::ElbV2, name: "CreateLoadBalancer" })
    }

    pub async fn delete_network(self, arn: &Arn) -> Result<()> {
        send!(
            self,
            ElbV2,
            "DeleteLoadBalancer",
            self.clients.elbv2.delete_load_balancer().load_balancer_arn(arn)
        )
        .map(drop)
    }

    pub async fn set_network_subnets(self, arn: &Arn, placement: &Placement) -> Result<()> {
        let request = self.clients.elbv2.set_subnets().load_balancer_arn(arn);
        send!(self, ElbV2, "SetSubnets", request.set_subnet_mappings(Some(mappings(placement))))
            .map(drop)
    }

    pub async fn set_network_security_groups(
        self,
        arn: &Arn,
        groups: &BTreeSet<GroupId>,
    ) -> Result<()> {
        let request = self.clients.elbv2.set_security_groups().load_balancer_arn(arn);
        send!(self, ElbV2, "SetSecurityGroups", request.set_security_groups(Some(strings(groups))))
            .map(drop)
    }

    pub async fn network_attributes(self, arn: &Arn) -> Result<Attributes> {
        let request = self.clients.elbv2.describe_load_balancer_attributes().load_balancer_arn(arn);
        let reply = send!(self, ElbV2, "DescribeLoadBalancerAttributes", request)?;
        let value = |key| {
            reply
                .attributes()
                .iter()
                .find(|a| a.key() == Some(key))
                .and_then(|a| a.value())
                .unwrap_or_default()
        };
        let log = AccessLog {
            bucket: value(LOG_BUCKET).to_owned(),
            prefix: value(LOG_PREFIX).to_owned(),
        };
        let access_log = (value(LOG_ENABLED) == "true").then_some(log);
        Ok(Attributes {
            cross_zone: value(CROSS_ZONE) == "true",
            access_log,
            ..Attributes::default()
        })
    }

    /// Sends only what differs, so as not to overwrite what others manage.
    pub async fn set_network_attributes(
        self,
        arn: &Arn,
        old: &Attributes,
        new: &Attributes,
    ) -> Result<()> {
        let mut changes = Vec::new();
        if old.cross_zone != new.cross_zone {
            changes.push((CROSS_ZONE, new.cross_zone.to_string()));
        }
        if old.access_log != new.access_log {
            changes.push((LOG_ENABLED, new.access_log.is_some().to_string()));
            if let Some(AccessLog { bucket, prefix }) = new.access_log.clone() {
                changes.extend([(LOG_BUCKET, bucket), (LOG_PREFIX, prefix)]);
            }
        }
        let changes = changes.into_iter().map(|(key, value)| {
            sdk::LoadBalancerAttribute::builder().key(key).value(value).build()
        });
        let request = self.clients.elbv2.modify_load_balancer_attributes().load_balancer_arn(arn);
        send!(
            self,
            ElbV2,
            "ModifyLoadBalancerAttributes",
            request.set_attributes(Some(changes.collect()))
        )
        .map(drop)
    }

    pub async fn listeners(self, arn: &Arn) -> Result<BTreeMap<u16, NetworkListener>> {
        let listeners = all_pages(|marker| async move {
            let request = self.clients.elbv2.describe_listeners().load_balancer_arn(arn);
            let page = send!(self, ElbV2, "DescribeListeners", request.set_marker(marker))?;
            Ok((page.listeners().iter().filter_map(listener).collect(), page.next_marker))
        });
        Ok(listeners.await?.into_iter().collect())
    }

    pub async fn create_listener(
        self,
        arn: &Arn,
        port: u16,
        front: &Front,
        target_group: &Arn,
        tags: &Tags,
    ) -> Result<Arn> {
        let request = self
            .clients
            .elbv2
            .create_listener()
            .load_balancer_arn(arn)
            .port(port.into())
            .protocol(front.protocol.as_str().into())
            .set_certificates(certificates(front))
            .set_ssl_policy(front.ssl_policy.clone())
            .default_actions(forward(target_group))
            .set_tags(Some(sdk_tags(tags)));
        let reply = send!(self, ElbV2, "CreateListener", request)?;
        let created = reply.listeners().first().and_then(sdk::Listener::listener_arn);
        required(created.map(Into::into), Action { api: Api::ElbV2, name: "CreateListener" })
    }

    pub async fn modify_listener(
        self,
        listener: &Arn,
        front: &Front,
        target_group: &Arn,
    ) -> Result<()> {
        let request = self
            .clients
            .elbv2
            .modify_listener()
            .listener_arn(listener)
            .protocol(front.protocol.as_str().into())
            .set_certificates(certificates(front))
            .set_ssl_policy(front.ssl_policy.clone())
            .default_actions(forward(target_group));
        send!(self, ElbV2, "ModifyListener", request).map(drop)
    }

    pub async fn delete_listener(self, listener: &Arn) -> Result<()> {
        send!(
            self,
            ElbV2,
            "DeleteListener",
            self.clients.elbv2.delete_listener().listener_arn(listener)
        )
        .map(drop)
    }

    pub async fn resource_tags(self, arns: &[Arn]) -> Result<BTreeMap<Arn, Tags>> {
        let mut found = BTreeMap::new();
        for batch in arns.chunks(MAX_ARNS_PER_CALL) {
            let request =
                self.clients.elbv2.describe_tags().set_resource_arns(Some(strings(batch)));
            found.extend(
                send!(self, ElbV2, "DescribeTags", request)?.tag_descriptions().iter().filter_map(
                    |resource| {
                        let tags = resource
                            .tags()
                            .iter()
                            .filter_map(|found| tag((found.key(), found.value())));
                        Some((resource.resource_arn()?.into(), tags.collect()))
                    },
                ),
            );
        }
        Ok(found)
    }

    pub async fn tag_resource(self, arn: &Arn, tags: &Tags) -> Result<()> {
        send!(
            self,
            ElbV2,
            "AddTags",
            self.clients.elbv2.add_tags().resource_arns(arn).set_tags(Some(sdk_tags(tags)))
        )
        .map(drop)
    }

    pub async fn untag_resource(self, arn: &Arn, keys: &[String]) -> Result<()> {
        let request = self.clients.elbv2.remove_tags().resource_arns(arn);
        send!(self, ElbV2, "RemoveTags", request.set_tag_keys(Some(keys.to_vec()))).map(drop)
    }
}

pub(super) fn sdk_tags(tags: &Tags) -> Vec<sdk::Tag> {
    tags.iter().map(|(key, value)| sdk::Tag::builder().key(key).value(value).build()).collect()
}

pub(super) fn protocol(found: Option<&sdk::ProtocolEnum>) -> Protocol {
    found.map_or(Protocol::Other, |protocol| Protocol::parse(protocol.as_str()))
}

fn mappings(placement: &Placement) -> Vec<sdk::SubnetMapping> {
    let mapping = |(subnet, addresses): (_, &Addresses)| {
        sdk::SubnetMapping::builder()
            .subnet_id(subnet)
            .set_allocation_id(addresses.elastic.as_ref().map(Into::into))
            .set_private_ipv4_address(addresses.private.map(|address| address.to_string()))
            .build()
    };
    placement.iter().map(mapping).collect()
}

fn certificates(front: &Front) -> Option<Vec<sdk::Certificate>> {
    front
        .certificate
        .as_ref()
        .map(|arn| vec![sdk::Certificate::builder().certificate_arn(arn).build()])
}

fn forward(target_group: &Arn) -> sdk::Action {
    sdk::Action::builder()
        .r#type(sdk::ActionTypeEnum::Forward)
        .target_group_arn(target_group)
        .build()
}

fn network(found: &sdk::LoadBalancer) -> Option<(LoadBalancerName, Network)> {
    let internal = found.scheme() == Some(&sdk::LoadBalancerSchemeEnum::Internal);
    let presence = |zone: &sdk::AvailabilityZone| {
        let addresses = zone.load_balancer_addresses().iter();
        let elastic =
            addresses.clone().find_map(sdk::LoadBalancerAddress::allocation_id).map(Into::into);
        // A public one shows a private address too, which cannot be asked for.
        let private =
            addresses.filter(|_| internal).find_map(|a| a.private_ipv4_address()?.parse().ok());
        Some((zone.subnet_id()?.into(), Addresses { elastic, private }))
    };
    let frame = Frame {
        hostname: found.dns_name.clone(),
        scheme: if internal { Scheme::Internal } else { Scheme::InternetFacing },
        placement: found.availability_zones().iter().filter_map(presence).collect(),
        security_groups: ids(found.security_groups()),
        attributes: None,
        tags: None,
    };
    let failed = found.state().and_then(sdk::LoadBalancerState::code)
        == Some(&sdk::LoadBalancerStateEnum::Failed);
    let network = Network {
        frame,
        arn: found.load_balancer_arn()?.into(),
        failed,
        listeners: BTreeMap::new(),
    };
    Some((found.load_balancer_name()?.into(), network))
}

fn listener(found: &sdk::Listener) -> Option<(u16, NetworkListener)> {
    let protocol = protocol(found.protocol());
    let if_tls =
        |value: Option<&str>| value.filter(|_| protocol == Protocol::Tls).map(str::to_owned);
    let certificate =
        if_tls(found.certificates().first().and_then(sdk::Certificate::certificate_arn));
    let listener = NetworkListener {
        arn: found.listener_arn()?.into(),
        front: Front { protocol, certificate, ssl_policy: if_tls(found.ssl_policy()) },
        target_group: found
            .default_actions()
            .iter()
            .find_map(sdk::Action::target_group_arn)
            .map(Into::into),
        tags: None,
    };
    Some((number(found.port())?, listener))
}
