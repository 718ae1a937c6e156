//! Writing to a Node. Every write names the UID, so that none reaches a successor of the same name.

use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};

use super::Node;
use super::model::Taint;
use crate::watch::{Object, Slim};
use crate::writer::{WriteError, Writer};

fn api(client: kube::Client) -> Api<Object<Node>> {
    Api::all(client)
}

impl Writer {
    pub(super) async fn label(&self, node: &Node, labels: Value) -> Result<Node, WriteError> {
        self.patch_node(node, json!({"metadata": {"uid": node.uid, "labels": labels}})).await
    }

    /// Taints are replaced as a whole, so this fails if the Node has changed since we saw it.
    pub(super) async fn set_taints(
        &self,
        node: &Node,
        taints: &[&Taint],
        labels: Value,
        provider_id: Option<&str>,
    ) -> Result<Node, WriteError> {
        let metadata =
            json!({"uid": node.uid, "resourceVersion": node.resource_version(), "labels": labels});
        let spec = match provider_id {
            Some(id) => json!({"taints": taints, "providerID": id}),
            None => json!({"taints": taints}),
        };
        self.patch_node(node, json!({"metadata": metadata, "spec": spec})).await
    }

    pub(super) async fn patch_node_status(
        &self,
        node: &Node,
        patch: fn(Value) -> Patch<Value>,
        status: Value,
    ) -> Result<Node, WriteError> {
        let patch = patch(json!({"metadata": {"uid": node.uid}, "status": status}));
        let send = |client| async move {
            api(client).patch_status(&node.name, &PatchParams::default(), &patch).await
        };
        Ok(self.send(send).await?.slim)
    }

    /// Fails if the Node has changed since we saw it: it may have become Ready.
    pub(super) async fn delete_node(&self, node: &Node) -> Result<(), WriteError> {
        let preconditions = Preconditions {
            uid: Some(node.uid.to_string()),
            resource_version: Some(node.resource_version().to_string()),
        };
        let params = DeleteParams::default().preconditions(preconditions);
        self.send(|client| async move { api(client).delete(&node.name, &params).await })
            .await
            .map(drop)
    }

    async fn patch_node(&self, node: &Node, patch: Value) -> Result<Node, WriteError> {
        let send = |client| async move {
            api(client).patch(&node.name, &PatchParams::default(), &Patch::Merge(patch)).await
        };
        Ok(self.send(send).await?.slim)
    }
}
