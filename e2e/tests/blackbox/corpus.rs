//! The Services under `e2e/corpus`, and the account that they refer to.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use evenkeel_e2e::{Aws, Cluster, Machine};
use evenkeel_sim::{ACCOUNT_ID, Api, Quotas, Settings};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::json;

use crate::create_all;

/// An account with everything that the corpus names. Two of them have the same ids.
pub struct Furnished {
    pub aws: Aws,
    machines: [Machine; 3],
    placeholders: BTreeMap<String, String>,
}

impl Furnished {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        Self::with(cluster, Settings::instant()).await
    }

    pub async fn with(cluster: &Cluster, settings: Settings) -> Result<Self> {
        let aws = Aws::start(cluster, Settings { quotas: Quotas::RAISED, ..settings }).await?;
        let account = &aws.account;
        let certificate = format!(
            "arn:aws:acm:{}:{ACCOUNT_ID}:certificate/7d1f0c52-93be-4a6d-8e24-5b0a9c3f61e8",
            account.region
        );
        let mut placeholders = BTreeMap::from([("CERTIFICATE".to_owned(), certificate)]);
        let mut define =
            |name, number, value| placeholders.insert(format!("{name}_{number}"), value);
        for number in 1..=3 {
            let (private, name) =
                (&account.private_subnets[number - 1], format!("private-{number}"));
            let tag = [("ResourceId.1", &**private), ("Tag.1.Key", "Name"), ("Tag.1.Value", &name)];
            aws.sim.act(Api::Ec2, "CreateTags", &tag)?;
            define("PRIVATE_SUBNET_NAME", number, name);
            define("PUBLIC_SUBNET", number, account.public_subnets[number - 1].clone());
            define("GROUP", number, aws.user_group(&format!("user-{number}"))?);
        }
        for number in 1..=4 {
            define("ADDRESS", number, aws.sim.add_elastic_ip());
        }
        let machines = [aws.machine()?, aws.machine()?, aws.machine_in(&aws.node_group("edge")?)?];
        Ok(Self { aws, machines, placeholders })
    }

    /// Adds a Node in each zone: one without a pool, and one each in two pools.
    pub async fn add_nodes(&self, cluster: &Cluster) -> Result<()> {
        let labels = [json!({}), json!({"pool": "general"}), json!({"pool": "edge"})];
        for (machine, labels) in self.machines.iter().zip(labels) {
            cluster.join_labelled(machine, labels).await?;
        }
        Ok(())
    }

    /// Creates the Services of these files, with each `${PLACEHOLDER}` filled in.
    pub async fn create(&self, cluster: &Cluster, files: &[&str]) -> Result<Vec<Service>> {
        let mut services = Vec::new();
        for file in files {
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("corpus/{file}.yaml"));
            let mut text = fs::read_to_string(path)?;
            for (name, value) in &self.placeholders {
                text = text.replace(&format!("${{{name}}}"), value);
            }
            ensure!(!text.contains("${"), "{file}.yaml has an unknown placeholder");
            services.extend(serde_saphyr::from_multiple::<Service>(&text)?);
        }
        create_all(cluster, &services).await
    }
}

/// The Services that should get a load balancer.
pub fn served(services: &[Service]) -> impl Iterator<Item = &Service> {
    services.iter().filter(|service| !service.name_any().starts_with("foreign-"))
}
