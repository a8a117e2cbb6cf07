//! Every way of writing the same objects gives the same result.

use evenkeel_e2e::certificates::Authority;
use evenkeel_e2e::client::{Client, Protocol};
use evenkeel_e2e::origin::Origin;
use k8s_openapi::ByteString;

use super::*;

/// A policy, an Ingress with a certificate, its Service and slice, and the Secret.
fn clean(origin: &Origin, authority: &Authority) -> Vec<Value> {
    let (mut objects, pair) = (manifests::site("default", origin.address), authority.issue("default.test"));
    objects[0] = manifests::with_tls(objects[0].clone(), "tls");
    let data = json!({"tls.crt": ByteString(pair.certificate.into()), "tls.key": ByteString(pair.key.into())});
    objects.push(object("v1", "Secret", "default/tls").with("type", json!("kubernetes.io/tls")).with("data", data));
    objects.insert(0, policy("p", json!({"namespaces": ["default"], "budget": {"weight": 200, "pollsPerTurn": 200}})));
    objects
}

fn yaml(objects: &[Value]) -> String {
    objects.iter().map(|object| serde_yaml::to_string(object).unwrap()).collect::<Vec<_>>().join("---\n")
}

fn forms(objects: &[Value]) -> Vec<(&'static str, Vec<u8>)> {
    let (text, rest) = (yaml(objects), yaml(&objects[1..]));
    let each = |edit: &dyn Fn(Value) -> Value| objects.iter().cloned().map(edit).collect::<Vec<_>>();
    let list = |items: &[Value]| json!({"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": items});
    let utf16 = |order: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(order).collect();
    let anchored = "apiVersion: evenkeel.io/v1alpha1\nkind: TenantPolicy\nmetadata: {name: p}\nspec:\n  \
                    <<: {namespaces: [default], budget: {weight: 1}}\n  \
                    budget: {<<: [{weight: &share 200}, {weight: 2}], pollsPerTurn: *share}\n";
    let plain = |key: &str| {
        String::from_utf8(serde_json::from_value::<ByteString>(objects[4]["data"][key].clone()).unwrap().0).unwrap()
    };
    let pair = evenkeel_e2e::certificates::Pair { certificate: plain("tls.crt"), key: plain("tls.key") };
    let others = [
        object("apps/v1", "Deployment", "default/web"),
        object("serving.knative.dev/v1", "Service", "default/web").with("spec/template", json!({})),
        object("networking.istio.io/v1", "Gateway", "default/web"),
        object("v1", "Secret", "default/password").with("stringData/password", json!("x")),
        json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}),
    ];
    let stored = each(&|object| {
        let fields = json!([{"manager": "kubectl", "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {".": {}}}}]);
        let applied = object.to_string();
        let object =
            if object["kind"] == "Service" { object.with("spec/clusterIP", json!("10.96.0.9")) } else { object };
        object
            .annotated("kubectl.kubernetes.io/last-applied-configuration", &applied)
            .with("metadata/creationTimestamp", json!("2026-01-01T00:00:00Z"))
            .with("metadata/resourceVersion", json!("7"))
            .with("metadata/generation", json!(1))
            .with("metadata/managedFields", fields)
            .with("status", json!({"loadBalancer": {}, "fromANewerCluster": true}))
    });
    let rendered = each(&|object| object.with("metadata/annotations", Value::Null));
    let rendered = rendered
        .iter()
        .map(|object| format!("---\n# Source: c/templates/a.yaml\n\n{}", yaml(std::slice::from_ref(object))));
    let mut bare = objects[1].clone();
    bare.as_object_mut().unwrap().retain(|field, _| field != "kind" && field != "apiVersion");
    let typed = json!({"apiVersion": "networking.k8s.io/v1", "kind": "IngressList", "items": [bare]});
    let texts = [
        ("several documents", text.clone()),
        (
            "empty documents",
            format!("---\n---\n# none\n---\n{}\n---\nnull\n...\n", text.replace("\n---\n", "\n---\n\n--- # next\n")),
        ),
        ("a List", yaml(&[list(objects)])),
        ("Lists in a List", yaml(&[list(&[list(&objects[..2]), list(&[]), list(&objects[2..])])])),
        ("an IngressList", yaml(&[&objects[..1], &[typed], &objects[2..]].concat())),
        ("JSON", format!("{:#}", list(objects)).replace("  ", "\t")),
        ("JSON values in a row", objects.iter().map(|object| format!("{object:#}\n")).collect()),
        ("CRLF", text.replace('\n', "\r\n")),
        ("a byte-order mark", format!("\u{feff}{text}")),
        ("joined files, each with a mark", format!("\u{feff}{}", text.replace("\n---\n", "\n---\n\u{feff}"))),
        ("anchors and merge keys", format!("{anchored}---\n{rest}")),
        ("stringData", yaml(&[&objects[..4], &[manifests::secret("default/tls", &pair)]].concat())),
        ("no namespace", text.replace("  namespace: default\n", "")),
        ("other kinds", yaml(&[&others[..], objects, &others].concat())),
        ("kubectl get", yaml(&[list(&stored)])),
        (
            "helm template",
            rendered.collect::<String>().replace("weight: 200", "weight: 2e+02") + "---\n# Source: c/b.yaml\n",
        ),
    ];
    let bytes = [("UTF-16LE", utf16(u16::to_le_bytes)), ("UTF-16BE", utf16(u16::to_be_bytes))];
    texts.map(|(name, text)| (name, text.into_bytes())).into_iter().chain(bytes).collect()
}

#[tokio::test]
async fn every_form_is_checked_explained_and_served_as_the_clean_one_is() {
    let (origin, authority) = (Origin::start("web").await, Authority::default());
    let objects = clean(&origin, &authority);
    let results = async |bytes: &[u8]| {
        let checked = evenkeel(&["check", "-f", "-", "-o", "json"], bytes).await.json();
        (checked, evenkeel(&["explain", "https://default.test", "-f", "-", "-o", "json"], bytes).await.json())
    };
    let expected = results(manifests::list(&objects).as_bytes()).await;
    assert_eq!((&expected.0["objects"], &expected.0["errors"]), (&json!(5), &json!(0)));
    assert_eq!(
        (&expected.1["outcome"], &expected.1["certificate"]),
        (&json!("forwarded"), &json!("Secret default/tls"))
    );
    for (form, bytes) in forms(&objects) {
        assert_eq!(results(&bytes).await, expected, "{form}");
        let run = Run::start(Path::new(EVENKEEL), &bytes, &[]).await;
        let socket = authority.connect(run.https, "default.test", Protocol::Http1).await.expect(form);
        let mut client = Client::over(socket, "default.test", Protocol::Http1).await;
        assert_eq!(client.get("/").await.status(), 200, "{form}");
        assert_eq!(run.metric("evenkeel_tenant_weight", &["policy/p"]).await, 200.0, "{form}");
    }
}

#[tokio::test]
async fn a_file_that_is_or_would_grow_too_large_is_refused() {
    let level = |level: usize| format!("l{level}: &l{level} [{}]\n", vec![format!("*l{}", level - 1); 9].join(","));
    let laughs = format!("l0: &l0 ha\n{}", (1..12).map(level).collect::<String>());
    let echoes = format!("a: &a {}\nb: [{}]\n", "x".repeat(100_000), ["*a"; 50_000].join(","));
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 40).unwrap();
    for command in [&["check"][..], &["run", "--http", "127.0.0.1:0"]] {
        for text in [&laughs, &echoes] {
            evenkeel(&[command, &["-f", "-"]].concat(), text).await.assert_says(1, "twice its size plus 4 MiB");
        }
        evenkeel(&[command, &["-f", "-"]].concat(), "[".repeat(1 << 20)).await.assert_says(1, "nested too deeply");
        let path = huge.path().to_str().unwrap();
        evenkeel(&[command, &["-f", path]].concat(), "").await.assert_says(1, "over 64 MiB");
        evenkeel(&[command, &["-f", "-"]].concat(), b"a: caf\xe9").await.assert_says(1, "not UTF-8");
    }
}
