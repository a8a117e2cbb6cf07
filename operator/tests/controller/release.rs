//! What keeps the DaemonSet and the statuses in step with a release: its rollout Deployment, and its uninstall.

use evenkeel_e2e::command;

use super::*;

fn images(daemon_set: &Value) -> Value {
    let pod = &daemon_set["spec"]["template"]["spec"];
    json!([pod["initContainers"][0]["image"], pod["containers"][0]["image"]])
}

#[tokio::test]
async fn the_proxies_get_the_image_of_the_rollout_deployment_of_the_same_render() {
    let (mut system, daemon_set) =
        (Installation::start().await, object("apps/v1", "DaemonSet", "system/evenkeel-proxy"));
    let with_image = |image: &str| {
        system.rendered("Deployment", "evenkeel-rollout").with("spec/template/spec/containers/0/image", json!(image))
    };
    let (mirrored, mut too_new) = (with_image("mirror.test/evenkeel:1"), with_image("mirror.test/evenkeel:2"));
    system.apply(std::slice::from_ref(&mirrored)).await;
    let expected = json!(["mirror.test/evenkeel:1", "mirror.test/evenkeel:1"]);
    system.until("both containers have it", &daemon_set, |it| images(it) == expected).await;

    too_new["spec"]["template"] = too_new["spec"]["template"].take().annotated("evenkeel.io/checksum", "other");
    system.apply(&[too_new]).await;
    system.until_status("Writing", "False", "Deployment evenkeel-rollout").await;
    assert_eq!(images(&system.fetch(&daemon_set).await), expected);
    system.apply(&[mirrored]).await;
    system.until_status("Writing", "True", "").await;
}

async fn clear_status(system: &Installation) -> String {
    let directory = system.plane.directory.path().join("cleanup");
    let kubeconfig = format!("KUBECONFIG={}", directory.join("kubeconfig").display());
    let job = system.rendered("Job", "evenkeel-cleanup");
    let arguments = job["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    let line =
        [&*kubeconfig, env!("CARGO_BIN_EXE_evenkeel")].into_iter().chain(arguments.iter().filter_map(Value::as_str));
    command("env", &line.collect::<Vec<_>>(), "").await.unwrap()
}

#[tokio::test]
async fn after_an_uninstall_nothing_of_ours_says_programmed_and_a_new_install_says_so_again() {
    let mut system = Installation::start().await;
    let ours = [policy("shop", json!({})), profile("slow", json!({})), gateway("shop/edge", &[listener("http", 80)])];
    let foreign = gateway("shop/foreign", &[listener("http", 80)]).with("spec/gatewayClassName", json!("other"));
    system.apply(&ours).await;
    system.apply(std::slice::from_ref(&foreign)).await;
    let is_programmed = |object: &Value| condition(object, "Programmed")["status"] == "True";
    let mut status = Value::Null;
    for object in &ours {
        status = system.until("it is programmed", object, is_programmed).await["status"].take();
    }
    system.plane.send("PATCH", &foreign, "/status", json!({"status": status})).await.unwrap();
    system.log_in("system/evenkeel-cleanup", "cleanup").await;
    assert!(clear_status(&system).await.contains("Nothing changed"));

    system.stop_operator();
    let class = system.rendered("IngressClass", "evenkeel");
    system.delete(&class).await;
    system.delete(&gateway_api("GatewayClass", "evenkeel", json!({}))).await;
    assert!(clear_status(&system).await.ends_with(": 3."));
    for object in &ours {
        let status = system.fetch(object).await["status"].to_string();
        assert!(status.contains("uninstalled") && !status.contains(r#""reason":"Programmed""#), "{status}");
    }
    assert!(is_programmed(&system.fetch(&foreign).await));

    system.apply(&[class]).await;
    system.restart().await;
    for object in &ours {
        system.until("it is programmed again", object, is_programmed).await;
    }
}
