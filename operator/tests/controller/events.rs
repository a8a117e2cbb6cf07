use evenkeel_e2e::certificates::Authority;

use super::*;

fn with_two_missing_services() -> Value {
    ingress("shop/broken", "broken.test", &[("/a", "first"), ("/b", "second")])
}

#[tokio::test]
async fn each_problem_has_one_event_however_often_the_operator_restarts() {
    let mut system = Installation::start().await;
    system.apply(&[with_two_missing_services()]).await;
    until("both have an Event", async || system.events("shop", "ServiceNotFound").await.len() == 2).await;
    system.restart().await;
    let events = eventually("the new leader has written", async || {
        let events = system.events("shop", "ServiceNotFound").await;
        (events.len() != 2 || events.iter().all(|event| event["series"].is_object())).then_some(events)
    })
    .await;
    let mut notes: Vec<_> = events.iter().map(|event| event["note"].as_str().unwrap()).collect();
    notes.sort();
    assert_eq!(notes, ["there is no Service shop/first", "there is no Service shop/second"]);
    let uid = system.fetch(&with_two_missing_services()).await["metadata"]["uid"].take();
    assert!(events.iter().all(|event| event["regarding"]["uid"] == uid));
}

#[tokio::test]
async fn an_event_lasts_as_long_as_its_problem() {
    let mut system = Installation::prepare(json!({}), "--event-ttl 8s").await;
    system.launch("--event-ttl-seconds 8").await;
    system.apply(&[with_two_missing_services()]).await;
    until("both have an Event", async || system.events("shop", "ServiceNotFound").await.len() == 2).await;
    system.apply(&[service("shop/first", "http")]).await;
    let left = eventually("the mended one expires", async || {
        Some(system.events("shop", "ServiceNotFound").await).filter(|events| events.len() == 1)
    })
    .await;
    assert_eq!(left[0]["note"], "there is no Service shop/second");
    assert!(left[0]["series"]["count"].as_i64() >= Some(2), "{left:?}");

    let name = left[0]["metadata"]["name"].as_str().unwrap();
    system.delete(&object("events.k8s.io/v1", "Event", &format!("shop/{name}"))).await;
    until("it is made again", async || system.events("shop", "ServiceNotFound").await.len() == 1).await;
}

#[tokio::test]
async fn an_event_is_written_when_the_status_cannot_be_and_is_tried_until_it_can() {
    let mut system = Installation::start().await;
    system.forbid(&[("patch", "ingresses/status"), ("create", "events")]).await;
    system.until_status("Authorized", "False", "create events").await;
    system.apply(&[with_two_missing_services()]).await;
    system.until_status("Writing", "False", "cannot write the status of ingresses").await;
    system.forbid(&[("patch", "ingresses/status")]).await;
    until("both have an Event", async || system.events("shop", "ServiceNotFound").await.len() == 2).await;
}

#[tokio::test]
async fn endpoints_and_certificates_past_their_bounds_have_an_event() {
    let mut system = Installation::start().await;
    // A slice holds 1,000 at most. With the one that the Service has, these make 10,001.
    let slices = (0..10).map(|group: u8| {
        let address = |number: u32| std::net::Ipv4Addr::from(0x0a00_0001 + 1000 * u32::from(group) + number);
        let endpoints = (0..1000).map(|number| json!({"addresses": [address(number)]})).collect();
        slice("shop/web", pod(100 + group)).with("endpoints", endpoints)
    });
    system.apply(&Vec::from_iter(slices)).await;
    until("the endpoints have an Event", async || system.events("shop", "TooManyEndpoints").await.len() == 1).await;

    let (pair, names) = (Authority::default().issue("shop.test"), (0..9).map(|number| format!("s{number}")));
    system.apply(&Vec::from_iter(names.clone().map(|name| secret(&format!("shop/{name}"), &pair)))).await;
    let entries = names.map(|name| json!({"hosts": ["shop.test"], "secretName": name})).collect();
    system.apply(&[site("shop", pod(1)).remove(0).with("spec/tls", entries)]).await;
    until("the ninth certificate has an Event", async || {
        let events = system.events("shop", "TooManyCertificates").await;
        events.iter().any(|event| event["note"].as_str().unwrap().contains("Secret shop/s8 is not used"))
    })
    .await;
}
