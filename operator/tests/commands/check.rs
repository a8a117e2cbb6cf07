use super::*;

async fn check(objects: &[Value], flags: &[&str]) -> Ran {
    evenkeel(&[&["check", "-f", "-"], flags].concat(), manifests::list(objects)).await
}

fn edited(path: &str, value: Value) -> Vec<Value> {
    vec![site("a").remove(0).with(path, value)]
}

#[tokio::test]
async fn each_finding_names_its_object_its_field_and_a_fix() {
    let backend = json!([{"name": "web", "port": 80}]);
    let on_gateway = |rules| vec![gateway("a/edge", 80), http_route("a/r", rules)];
    #[rustfmt::skip]
    let cases = [
        (vec![policy("p", json!({"budget": {"wieght": 5}}))],
            "error", "TenantPolicy p", "spec.budget.wieght", "did you mean weight?"),
        (vec![policy("p", json!({"weight": 5}))],
            "error", "TenantPolicy p", "spec.weight", "did you mean budget.weight?"),
        (vec![profile("p", json!({"xyz": "1s"}))],
            "error", "TimeoutProfile p", "spec.xyz", "one of backendIdle, connect"),
        (vec![policy("p", json!({"budget": {"weight": 0}}))],
            "error", "TenantPolicy p", "spec.budget.weight", "a value that it allows"),
        (vec![policy("p", json!({"timeoutProfile": "slow"}))],
            "error", "TenantPolicy p", "spec.timeoutProfile", "add the TimeoutProfile"),
        (edited("spec/tsl", json!([])),
            "warning", "Ingress a/web", "spec.tsl", "did you mean tls?"),
        (vec![site("a").remove(1).with("spec/ports/0/targetport", json!(1))],
            "warning", "Service a/web", "spec.ports[0].targetport", "did you mean targetPort?"),
        (vec![site("a").remove(2).with("endpoints/0/conditions/redy", json!(false))],
            "warning", "EndpointSlice a/web-10-0-0-1-8080", "endpoints[0].conditions.redy", "mean ready?"),
        (edited("spec/ingressClassName", json!("nginx")),
            "warning", "Ingress a/web", "spec.ingressClassName", "ingressClassName: evenkeel"),
        (edited("spec/ingressClassName", Value::Null),
            "warning", "Ingress a/web", "spec.ingressClassName", "ingressClassName: evenkeel"),
        (edited("apiVersion", json!("extensions/v1beta1")),
            "error", "Ingress a/web", "apiVersion", "a value that it allows"),
        (edited("kind", json!("ingres")),
            "error", "Ingress a/web", "kind", "a value that it allows"),
        (edited("spec/rules/0/http/paths/0/pathType", json!("prefix")),
            "error", "Ingress a/web", "spec.rules[0].http.paths[0].pathType", "a value that it allows"),
        (vec![ingress("a/web", "a.test", &[("/", "web"), ("/api", "web-api")])],
            "error", "Ingress a/web", "spec.rules[0].http.paths[1].backend.service.name", "add the Service"),
        (vec![ingress("b/web", "a.test", &[("/", "web")]), manifests::service("b/web", "http")],
            "error", "Ingress b/web", "spec.rules[0].host", "use another name"),
        (vec![site("a").remove(0).annotated("a.test/x", "").annotated("nginx.ingress.kubernetes.io/auth-url", "x")],
            "error", "Ingress a/web", "metadata.annotations.nginx.ingress.kubernetes.io/auth-url", "remove"),
        (vec![gateway("a/edge", 8080)],
            "error", "Gateway a/edge", "spec.listeners[0].port", "--gateway-port"),
        (vec![http_route("a/r", json!([]))],
            "warning", "HTTPRoute a/r", "spec.parentRefs", "add the Gateway"),
        (on_gateway(json!([{"backendRefs": backend, "timeout": {}}])),
            "error", "HTTPRoute a/r", "spec.rules[0].timeout", "did you mean timeouts?"),
        (on_gateway(json!([{"backendRefs": [{"name": "web", "namespace": "b", "port": 80}]}])),
            "error", "HTTPRoute a/r", "spec.rules[0].backendRefs[0].name", "ReferenceGrant"),
    ];
    for (objects, severity, object, field, fix) in cases {
        // An object of the case takes the place of the site's own.
        let mut all = site("a");
        all.retain(|old| format!("{} a/{}", old["kind"], old["metadata"]["name"]).replace('"', "") != object);
        let objects = [all, objects].concat();
        let ran = check(&objects, &["-o", "json"]).await;
        let report = ran.json();
        let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{field}: {report:#}") };
        let found = ["file", "severity", "object", "field"].map(|key| finding[key].as_str().unwrap());
        assert_eq!(found, ["standard input", severity, object, field], "{finding:#}");
        assert!(finding["fix"].as_str().unwrap().contains(fix), "{finding:#}");
        assert_eq!(ran.code, i32::from(severity == "error"));
    }
}

#[tokio::test]
async fn the_flags_decide_the_verdict_and_the_exit_code() {
    let warned =
        [site("a"), vec![ingress("a/other", "b.test", &[]).with("spec/ingressClassName", json!("nginx"))]].concat();
    check(&warned, &[]).await.assert_says(0, "4 objects in 1 file: 0 errors, 1 warning\n");
    check(&warned, &["--strict"]).await.assert_says(1, "the class \"nginx\" is not Evenkeel's");
    check(&[gateway("a/edge", 8080)], &["--gateway-port", "8080", "--strict"]).await.assert_says(0, "0 errors");
    evenkeel(&["check", "-f", "-"], "# nothing\n").await.assert_says(1, "the input is empty");
}

#[tokio::test]
async fn files_are_judged_together_and_a_broken_one_hides_no_other() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("deeper")).unwrap();
    let [route, service, _] = &site("a")[..] else { panic!("three objects") };
    for (name, text) in [
        ("a.yaml", format!("---\nfoo: 1\n---\n{route}")),
        ("b.yml", "a: [1\n".to_owned()),
        ("c.yaml", "apiVersion: v1\nkind: Service\napiVersion: v1\nkind: Service\n".to_owned()),
        ("notes.txt", "{".to_owned()),
        ("deeper/d.json", format!("{service}{service}")),
    ] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    let path = directory.path().to_str().unwrap();
    let ran = evenkeel(&["check", "-f", path, "-f", "missing.yaml"], "").await;
    for words in [
        "a.yaml: document 1: apiVersion is missing",
        "a.yaml: Ingress a/web: spec.rules[0].http.paths[0].backend.service.name: there is no Service a/web",
        "b.yml: did not find expected ',' or ']' at line 2",
        "fix: put a line with --- between the objects",
        "missing.yaml: No such file",
        "1 object in 4 files: 5 errors",
    ] {
        ran.assert_says(1, words);
    }
    let deep = evenkeel(&["check", "-R", "-f", path], "").await;
    deep.assert_says(1, "d.json: Service a/web: metadata.name: a later object of this name");
    deep.assert_says(1, "2 objects in 4 files: 3 errors, 1 warning");
}

#[tokio::test]
async fn a_manifest_cannot_steer_the_terminal_and_a_pipe_gets_no_colour() {
    let ran = check(&[policy("p", json!({"\u{1b}[2J": 1}))], &[]).await;
    ran.assert_says(1, r"spec.\u{1b}[2J");
    assert!(!ran.out.contains('\u{1b}'));
}

#[tokio::test]
async fn the_examples_pass() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");
    evenkeel(&["check", "--strict", "-R", "-f", &format!("{examples}/walkthrough")], "")
        .await
        .assert_says(0, "10 objects");
    let (demo, gateway) = (format!("{examples}/demo.yaml"), format!("{examples}/gateway.yaml"));
    evenkeel(&["check", "-f", &demo, "-f", &gateway], "").await.assert_says(0, "there is no Secret shop/shop-tls");
    evenkeel(&["check", "--strict", "-f", &demo], "").await.assert_says(0, "0 errors");
    evenkeel(&["check", "-f", &format!("{examples}/local.yaml")], "").await.assert_says(0, "only `evenkeel run` uses");
}

fn values_of(report: &Value, key: &str) -> Vec<String> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.map(|finding| finding[key].as_str().unwrap_or_default().to_owned()).collect()
}

#[tokio::test]
async fn problems_past_the_eighth_are_counted_and_hide_no_error() {
    let names: Vec<_> = (0..12).map(|number| (format!("/{number}"), format!("missing-{number}"))).collect();
    let paths: Vec<_> = names.iter().map(|(path, service)| (&**path, &**service)).collect();
    let objects = [ingress("a/web", "a.test", &paths)];
    check(&objects, &[]).await.assert_says(1, "Ingress a/web: 4 more problems are not shown");
    let report = check(&objects, &["-o", "json"]).await.json();
    assert_eq!(values_of(&report, "reason"), [&["ServiceNotFound"; 8][..], &["MoreProblems"]].concat());
    assert_eq!(report["omitted"], 4);

    let tls: Value = names.iter().map(|(_, name)| json!({"secretName": name})).take(8).collect();
    let mut objects = site("a");
    objects[0] = objects[0].clone().with("spec/tls", tls);
    check(&objects, &[]).await.assert_says(0, "0 errors, 8 warnings");
    objects[0] = objects[0].clone().annotated("evenkeel.io/timeout-profile", "slow");
    check(&objects, &[]).await.assert_says(1, "[ProfileNotAllowed]");
}

#[tokio::test]
async fn a_fault_in_a_later_item_of_a_list_is_not_laid_on_the_first() {
    let listeners = |second: Value| vec![manifests::gateway("a/edge", &[manifests::listener("first", 80), second])];
    let second = || manifests::listener("b", 80);
    let edge = gateway("a/edge", 80);
    let route = || http_route("a/r", json!([{"backendRefs": [{"name": "web", "port": 80}]}]));
    let parents = json!([{"name": "edge", "sectionName": "http"}, {"name": "edge", "sectionName": "none"}]);
    let other_port = manifests::service("a/api", "http").with("spec/ports/0/port", json!(81));
    let long = format!("/{}", "x".repeat(1024));
    for (objects, field) in [
        (listeners(second()), "spec.listeners[1].name"),
        (listeners(second().with("port", json!(8))), "spec.listeners[1].port"),
        (listeners(second().with("protocol", json!("SCTP"))), "spec.listeners[1].protocol"),
        (listeners(second().with("tls/mode", json!("Passthrough"))), "spec.listeners[1].tls.mode"),
        (vec![edge.clone(), route().with("spec/parentRefs", parents)], "spec.parentRefs[1].name"),
        (vec![edge.clone(), route().with("spec/hostnames", json!(["g.test", "a b"]))], "spec.hostnames[1]"),
        (vec![edge, http_route("a/r", json!([{}, {"name": "x", "filters": [{"type": "CORS"}]}]))], "spec.rules[1]"),
        (
            vec![ingress("a/more", "b.test", &[("/", "web"), ("/api", "api")]), other_port],
            "spec.rules[0].http.paths[1].backend.service.port.number",
        ),
        (vec![ingress("a/more", "b.test", &[("/", "web"), (&long, "web")])], "spec.rules[0].http.paths[1].path"),
    ] {
        let report = check(&[site("a"), objects].concat(), &["-o", "json"]).await.json();
        assert_eq!(values_of(&report, "field"), [field], "{report:#}");
    }
}

#[tokio::test]
async fn an_annotation_or_a_label_with_no_value_is_an_empty_string() {
    let objects =
        [site("a"), vec![gateway("a/edge", 80), http_route("a/r", json!([])), object("v1", "Namespace", "a")]];
    let blank = |it: Value| it.with("metadata/annotations/note", Value::Null).with("metadata/labels/x", Value::Null);
    let objects: Vec<_> = objects.concat().into_iter().map(blank).collect();
    check(&objects, &["--strict"]).await.assert_says(0, "6 objects in 1 file: 0 errors, 0 warnings");
}
