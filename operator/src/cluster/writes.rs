//! The API calls that report on one object.

use anyhow::Result;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{FIELD_MANAGER, call};
use crate::objects::{CONTROLLER, ObjectId, Problem};

#[derive(Clone)]
pub(super) struct Writer {
    client: Client,
    events: Recorder,
}

pub(super) struct Report {
    pub(super) id: ObjectId,
    pub(super) uid: Option<String>,
    /// For a status that is shared with other controllers, the version that it was worked out from.
    pub(super) version: Option<String>,
    pub(super) status: Option<Value>,
    pub(super) warnings: Vec<Problem>,
}

impl Writer {
    pub(super) fn new(client: Client, pod_name: &str) -> Self {
        let reporter = Reporter { controller: CONTROLLER.to_owned(), instance: Some(pod_name.to_owned()) };
        Self { events: Recorder::new(client.clone(), reporter), client }
    }

    pub(super) async fn write(&self, report: &Report) -> Result<()> {
        let (resource, name) = (report.id.kind.resource(), &report.id.name);
        let namespace = Some(name.namespace.to_string()).filter(|namespace| !namespace.is_empty());
        if let Some(status) = &report.status {
            let api: Api<DynamicObject> = match &namespace {
                Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
                None => Api::all_with(self.client.clone(), &resource),
            };
            // The UID keeps this off a newer object of the same name.
            let mut metadata = json!({"uid": report.uid});
            if let Some(version) = &report.version {
                metadata["resourceVersion"] = json!(version);
            }
            let patch = Patch::Merge(json!({"metadata": metadata, "status": status}));
            let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
            call(api.patch_status(&name.name, &params, &patch)).await?;
        }
        let regarding = ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(resource.kind),
            name: Some(name.name.to_string()),
            namespace,
            uid: report.uid.clone(),
            ..ObjectReference::default()
        };
        for warning in &report.warnings {
            self.warn(&regarding, "Compile", warning).await;
        }
        Ok(())
    }

    /// In the background.
    pub(super) fn warn_soon(&self, (regarding, warning): (ObjectReference, Problem)) {
        let writer = self.clone();
        tokio::spawn(async move { writer.warn(&regarding, "Deploy", &warning).await });
    }

    async fn warn(&self, regarding: &ObjectReference, action: &str, warning: &Problem) {
        let event = Event {
            type_: EventType::Warning,
            reason: warning.reason.to_string(),
            note: Some(warning.message.clone()),
            action: action.to_owned(),
            secondary: None,
        };
        // Events are best effort: a namespace that is being deleted, for one, refuses them.
        if let Err(error) = call(self.events.publish(&event, regarding)).await {
            tracing::warn!(regarding.kind, regarding.namespace, regarding.name, "cannot record an Event: {error:#}");
        }
    }
}
