//! The Helm chart, with no cluster: what it renders, and its monitoring against a real Prometheus.

mod fitting_in;
mod monitoring;
mod packaging;
mod queries;
mod values;

use evenkeel_e2e::command;
use evenkeel_e2e::manifests::Edit;
use serde::Deserialize;
use serde_json::{Value, json};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/evenkeel");

/// What the release `edge` renders in the namespace `front`.
#[derive(Debug, PartialEq)]
struct Release(Vec<Value>);

impl Release {
    async fn of(values: Value) -> Self {
        Self::render("helm", CHART, &values).await.unwrap()
    }

    async fn render(helm: &str, chart: &str, values: &Value) -> Result<Self, String> {
        let arguments = ["template", "edge", chart, "--namespace=front", "--values=-"];
        let text = command(helm, &arguments, &values.to_string()).await?;
        let objects = serde_yaml::Deserializer::from_str(&text).map(|document| Value::deserialize(document).unwrap());
        Ok(Self(objects.filter(|object| !object.is_null()).collect()))
    }

    /// `name` is what follows the release's prefix. Null if there is no such object.
    fn object(&self, kind: &str, name: &str) -> &Value {
        let name = format!("edge-evenkeel{name}");
        self.0
            .iter()
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
            .unwrap_or(&Value::Null)
    }

    fn daemon_set(&self) -> Value {
        let text = self.object("ConfigMap", "-proxy")["data"]["daemonset.json"].as_str().unwrap();
        serde_json::from_str(text).unwrap()
    }

    fn proxy(&self) -> Value {
        self.daemon_set()["spec"]["template"].take()
    }

    fn operator(&self) -> Value {
        self.object("Deployment", "-operator")["spec"]["template"].clone()
    }
}

/// Whether a selector picks an object or a pod template.
fn selects(selector: &Value, object: &Value) -> bool {
    selector.as_object().unwrap().iter().all(|(key, value)| object["metadata"]["labels"][key] == *value)
}
