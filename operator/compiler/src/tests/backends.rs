use evenkeel_config::Change;
use evenkeel_e2e::manifests::slice;

use super::*;

fn endpoints(compiler: &Compiler) -> Vec<String> {
    compiler.config.backends.values().flat_map(|backend| &backend.endpoints).map(ToString::to_string).collect()
}

fn with_endpoints(endpoints: Value) -> Compiler {
    compiled(&[site("a"), vec![slice("a/web", address(POD)).with("endpoints", endpoints)]].concat())
}

#[test]
fn terminating_endpoints_are_used_only_when_none_is_ready() {
    let pod = |ip: &str, conditions: Value| json!({"addresses": [ip], "conditions": conditions});
    let ready = pod("10.0.0.1", json!({"ready": true}));
    let starting = pod("10.0.0.2", json!({"ready": false, "serving": false}));
    let leaving = pod("10.0.0.3", json!({"ready": false, "serving": true, "terminating": true}));
    let stopped = pod("10.0.0.4", json!({"ready": false, "serving": false, "terminating": true}));
    assert_eq!(endpoints(&with_endpoints(json!([ready, starting, leaving, stopped]))), ["10.0.0.1:8080"]);
    assert_eq!(endpoints(&with_endpoints(json!([starting, leaving, stopped]))), ["10.0.0.3:8080"]);
}

#[test]
fn a_slice_that_empties_takes_its_endpoints_away() {
    // This is how the API server writes the slice of a Deployment scaled to nothing.
    let emptied = slice("a/web", address(POD)).with("endpoints", Value::Null).with("ports", Value::Null);
    let mut compiler = compiled(&site("a"));
    compiler.put(&[emptied]);
    assert_eq!(endpoints(&compiler), [""; 0]);
}

#[test]
fn a_change_of_endpoints_sends_one_difference_and_no_route() {
    let mut compiler = compiled(&(0..50).flat_map(|index| site(&format!("n{index}"))).collect::<Vec<_>>());
    let compiled = compiler.put(&[slice("n7/web", address("10.0.0.2:8080"))]);
    let [Change::Endpoints(_, changes)] = &compiled.changes[..] else { panic!("{:?}", compiled.changes) };
    assert_eq!((&changes.added[..], &changes.removed[..]), (&[address("10.0.0.2:8080")][..], &[][..]));
    assert!(compiled.verdicts.is_empty());
}

#[test]
fn addresses_of_the_node_itself_are_refused() {
    for refused in ["127.0.0.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", "169.254.1.1", "fe80::1", "224.0.0.1"] {
        let compiler = with_endpoints(json!([{"addresses": [refused]}]));
        assert_eq!(endpoints(&compiler), [""; 0], "{refused}");
        assert_eq!(compiler.reasons(&site("a")[0]), [Reason::BackendRefused], "{refused}");
    }
}

#[test]
fn an_external_name_needs_permission_and_its_addresses_are_checked_too() {
    let mut objects = site("a");
    objects[1]["spec"] = json!({"type": "ExternalName", "externalName": "outside.test"});
    let refusing = compiled(&objects);
    assert_eq!((refusing.external_names().count(), refusing.reasons(&objects[0])), (0, vec![Reason::BackendRefused]));

    let mut compiler = Compiler::default();
    compiler.rules.allow_external_names = true;
    compiler.put(&objects);
    compiler.set_resolved(&"outside.test".into(), vec![[10, 1, 1, 1].into(), [127, 0, 0, 1].into()]);
    compiler.compile();
    assert_eq!(endpoints(&compiler), ["10.1.1.1:80"]);
}

#[test]
fn a_missing_service_or_port_is_named() {
    let mut objects = site("a");
    assert_eq!(compiled(&objects[..1]).problems(&objects[0])[0].message, "there is no Service a/web");
    objects[1]["spec"]["ports"][0]["port"] = json!(81);
    assert_eq!(compiled(&objects).problems(&objects[0])[0].message, "Service a/web has no TCP port 80");
}
