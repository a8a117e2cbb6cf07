//! Holds the table of annotations to what the proxy does, and the manual to the table.

use std::fmt::Write;

use evenkeel_compiler::nginx::{ANNOTATIONS, HONOURED_KEYS, INHERITED_KEYS, NEEDLESS_KEYS, Support};

use super::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn with_support(wanted: Support) -> impl Iterator<Item = &'static str> {
    ANNOTATIONS.into_iter().filter(move |(_, support, _)| *support == wanted).map(|(name, ..)| name)
}

#[test]
fn each_honoured_annotation_is_used_by_a_test_of_this_directory() {
    let files = std::fs::read_dir(format!("{ROOT}/e2e/tests/local/nginx")).unwrap();
    let tests: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let untested: Vec<_> =
        with_support(Support::Honoured).filter(|name| !tests.contains(&format!("(\"{name}\", "))).collect();
    assert_eq!(untested, [""; 0]);
    assert!(ANNOTATIONS.is_sorted_by_key(|(name, ..)| name));
    assert!(with_support(Support::Honoured).chain(with_support(Support::NotNeeded)).count() >= 110);
}

#[tokio::test]
async fn those_that_are_not_needed_and_names_that_are_unknown_are_accepted_quietly() {
    let names = with_support(Support::NotNeeded).chain(["add-base-url", "enable-websockets"]);
    let (run, _origin) = annotated(&names.map(|name| (name, "1.1")).collect::<Vec<_>>()).await;
    assert_eq!(run.get("a.test", "/").await.status(), 200);
    assert!(!run.log().contains("Ingress a/web"), "{}", run.log());
}

#[tokio::test]
async fn those_that_are_ignored_are_served_with_a_warning() {
    for name in with_support(Support::Ignored) {
        let (run, _origin) = annotated(&[(name, "true")]).await;
        assert_eq!(run.get("a.test", "/").await.status(), 200);
        assert_logged(&run, &format!("IgnoredAnnotation: {name} has no effect"));
    }
}

#[tokio::test]
async fn those_that_are_refused_close_unless_the_platform_team_can_waive_them_and_does() {
    let origin = Origin::start("web").await;
    let refused = with_support(Support::Refused).map(|name| (name, "true"));
    let others = [("backend-protocol", "FCGI"), ("configuration-snippet", "access_by_lua_block { ngx.exit(403) }")];
    for (name, value) in refused.chain(others) {
        let firewall = name.contains("modsecurity") || name.contains("owasp");
        let annotations = [("enable-modsecurity", if firewall { "true" } else { "false" }), (name, value)];
        let objects =
            [at("a/web", "/", &annotations), adopted("a/waived", "waived.test", &[("/", "web")], &annotations)];
        let run =
            start_with(&around(origin.address, &objects), &[ADOPTING, &["--nginx-waiver=a/waived"]].concat()).await;
        let waived = if name == "stream-snippet" { 503 } else { 200 };
        assert_eq!(
            [run.get("a.test", "/").await.status(), run.get("waived.test", "/").await.status()],
            [503, waived],
            "{name}"
        );
        assert_logged(&run, &format!("because of {name}"));
    }
}

#[test]
fn the_manuals_table_is_current() {
    let mut page = String::from(
        "# ingress-nginx's annotations and keys\n\n<!-- Written by `make crds`, from operator/compiler/src/nginx. -->\n\n",
    );
    let states = [
        (Support::Honoured, "honoured", "It works as in ingress-nginx, but for what its note says."),
        (Support::NotNeeded, "not needed", "Requests fare the same without it. It is accepted quietly."),
        (Support::Ignored, "ignored", "The Ingress is served without it, with a warning."),
        (Support::Refused, "refused", "The Ingress answers 503."),
    ];
    page += "[Moving from ingress-nginx](ingress-nginx.md) has the steps, and [ingress-nginx's behaviour](ingress-nginx-behaviour.md)\nthe rules.\n\n";
    page += "| State | Annotations | Meaning |\n| --- | --- | --- |\n";
    for (support, state, meaning) in states {
        writeln!(page, "| {state} | {} | {meaning} |", with_support(support).count()).unwrap();
    }
    page += "\n## Annotations\n\nEach has the prefix `nginx.ingress.kubernetes.io/`. Any other name under it is passed over, as ingress-nginx does.\n\n";
    page += "| Annotation | State | Note |\n| --- | --- | --- |\n";
    for (name, support, note) in ANNOTATIONS {
        let (_, state, _) = states.iter().find(|(of, ..)| *of == support).unwrap();
        writeln!(page, "| `{name}` | {state} | {note} |").unwrap();
    }
    page += "\n## Keys of the ConfigMap\n\nAny key that is not here has no effect, and gets a warning.\n";
    for (title, keys) in [
        ("Defaults of the annotations of the same name", &INHERITED_KEYS[..]),
        ("Others that are read", &HONOURED_KEYS),
        ("Not needed", &NEEDLESS_KEYS),
    ] {
        let names: Vec<_> = keys.iter().map(|key| format!("`{key}`")).collect();
        let lines: Vec<_> = names.chunks(3).map(|names| names.join(", ")).collect();
        writeln!(page, "\n**{title}:**\n{}.", lines.join(",\n")).unwrap();
    }
    let path = format!("{ROOT}/docs/ingress-nginx-annotations.md");
    if std::env::var_os("REWRITE_CRDS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == page, "{path} is stale: run `make crds`");
}
