//! The examples of the manual and of `examples/`, and the manual's links.

use std::path::{Path, PathBuf};

use super::installation::{REPOSITORY, documents, render};
use super::*;

const VALUES: &str = "# values.yaml\n";

fn files_in(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(files_in(&path, extension));
        } else if path.extension().is_some_and(|it| it == extension) {
            files.push(path);
        }
    }
    files.sort();
    files
}

fn pages() -> Vec<PathBuf> {
    [vec![Path::new(REPOSITORY).join("README.md")], files_in(&Path::new(REPOSITORY).join("docs"), "md")].concat()
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap()
}

/// Each with the file that it is in.
fn examples() -> Vec<(PathBuf, String)> {
    let files = files_in(&Path::new(REPOSITORY).join("examples"), "yaml");
    let mut examples: Vec<_> = files.into_iter().map(|file| (file.clone(), read(&file))).collect();
    for page in pages() {
        let text = read(&page);
        let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        examples.extend(blocks.map(|block| (page.clone(), block.to_owned())));
    }
    examples
}

/// The errors that `evenkeel check` finds, but for the Services and routes that an example takes for granted.
fn faults_in(manifest: &str) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, manifest).unwrap();
    let mut check = std::process::Command::new(env!("CARGO_BIN_EXE_evenkeel"));
    let output = check.args(["check", "--output=json", "--gateway-port=5432", "-f"]).arg(file.path()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let is_fault = |finding: &&Value| {
        finding["severity"] == "error"
            && !["ServiceNotFound", "TargetNotFound"].iter().any(|it| finding["reason"] == *it)
    };
    report["findings"].as_array().unwrap().iter().filter(is_fault).cloned().collect()
}

#[tokio::test]
async fn every_example_is_accepted_by_the_api_server_and_by_evenkeel() {
    let mut system = Installation::prepare(json!({}), "").await;
    system.install_gateway_kinds(&["gateways", "httproutes", "tcproutes", "tlsroutes", "udproutes"], |crd| crd).await;
    let (values, manifests): (Vec<_>, Vec<_>) = examples().into_iter().partition(|(_, text)| text.contains(VALUES));
    assert!(!values.is_empty() && !manifests.is_empty());
    for (file, text) in values {
        println!("{}:\n{text}", file.display());
        let objects = render("example", "system", &documents(&text).remove(0)).await;
        // The Prometheus Operator's kinds have no CRD here.
        for object in objects.iter().filter(|object| object["apiVersion"] != "monitoring.coreos.com/v1") {
            system.plane.try_out(object).await.unwrap();
            if let Some(daemon_set) = object["data"]["daemonset.json"].as_str() {
                system.plane.try_out(&serde_json::from_str(daemon_set).unwrap()).await.unwrap();
            }
        }
    }
    for (file, text) in manifests {
        println!("{}:\n{text}", file.display());
        assert_eq!(faults_in(&text), [Value::Null; 0]);
        // Its backend is on loopback, which only `evenkeel run` allows.
        for object in documents(&text).into_iter().filter(|_| !file.ends_with("examples/local.yaml")) {
            system.add_namespaces(&Vec::from_iter(object["metadata"]["namespace"].as_str())).await;
            system.plane.try_out(&object).await.unwrap();
        }
    }
}

/// As GitHub makes them from headings.
fn anchors(page: &Path) -> Vec<String> {
    let is_kept = |letter: &char| letter.is_alphanumeric() || matches!(letter, '-' | '_');
    let anchor = |heading: &str| {
        heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()
    };
    read(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere() {
    for page in pages() {
        let text = read(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there = target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor));
            assert!(is_there, "{} links to {link}", page.display());
        }
    }
}
