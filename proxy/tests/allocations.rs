//! A bound on the allocations that a worker makes for one proxied request.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use evenkeel_config::{Action, Backend, Change, Host, HostKey, HostPattern, Site, Target};
use evenkeel_e2e::client::{Client, Protocol, tcp};
use evenkeel_e2e::origin::{Origin, full};
use evenkeel_proxy::{Options, Proxy};

/// The one is the future that serves it.
const MAX_FOR_A_REQUEST: usize = 1;
const REQUESTS: usize = 200;
/// What a browser sends for an image, but for its cookies.
const FIELDS: [(&str, &str); 13] = [
    ("accept", "image/avif,image/webp,image/apng,image/svg+xml,image/*,*/*;q=0.8"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-GB,en;q=0.9,de;q=0.8"),
    ("connection", "keep-alive"),
    ("priority", "u=1, i"),
    ("referer", "https://a.test/catalogue/kitchen/kettles?sort=price&page=2"),
    ("sec-ch-ua", r#""Chromium";v="140", "Not=A?Brand";v="24""#),
    ("sec-ch-ua-mobile", "?0"),
    ("sec-ch-ua-platform", r#""Linux""#),
    ("sec-fetch-dest", "image"),
    ("sec-fetch-mode", "no-cors"),
    ("sec-fetch-site", "same-origin"),
    (
        "user-agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    ),
];
const COOKIE_BYTES: usize = 1500;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The client, the origin and the proxy's control side all run on the test's own thread.
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[expect(unsafe_code, reason = "an allocator has no safe interface")]
// SAFETY: every call goes to the system's allocator unchanged. The default `realloc` comes through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(usize::from(!IS_EXEMPT.get()), Ordering::Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn one_site(origin: &Origin) -> Vec<Change> {
    let action = Action::Forward("web".into());
    let fallback = Some(Target { action, allows_http: true, ..Target::refusing("a/web".into()) });
    let (key_pairs, listeners, handshake) = Default::default();
    let site =
        Site { tenant: "a".into(), routes: [].into(), fallback, key_pairs, listeners, prefers_https: false, handshake };
    let host = Host { claimant: Some("a".into()), sites: [site].into(), ..Host::default() };
    vec![
        Change::Tenant("a".into(), Some(Arc::default())),
        Change::Backend("web".into(), Some(Backend { endpoints: vec![origin.address], ..Backend::default() }.into())),
        Change::Host(HostKey::main(HostPattern::Exact("a.test".into())), Some(host.into())),
    ]
}

#[tokio::test]
async fn a_request_on_a_kept_connection_makes_few_allocations() {
    IS_EXEMPT.set(true);
    let origin = Origin::start("a").await;
    let http = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let options = Options {
        http,
        https: None,
        metrics: None,
        public_ports: Default::default(),
        client_tls: Default::default(),
        max_workers: 1.try_into().ok(),
        pin_workers: false,
        wants_exclusive_cores: false,
        drain_time: Duration::ZERO,
        succession: Default::default(),
        cache: Default::default(),
    };
    let proxy = Proxy::start(options).await.unwrap();
    let count = async {
        proxy.apply(one_site(&origin)).await.unwrap();
        let mut client = Client::over(tcp(http).await, "a.test", Protocol::Http1).await;
        // The first round opens the connections.
        for _ in 0..2 {
            ALLOCATIONS.store(0, Ordering::Relaxed);
            for _ in 0..REQUESTS {
                let request = client.request("/?bytes=1024").header("cookie", "c".repeat(COOKIE_BYTES));
                let request = FIELDS.into_iter().fold(request, |request, (name, value)| request.header(name, value));
                assert_eq!(client.send(request, full("")).await.unwrap().0.body().len(), 1024);
            }
        }
        ALLOCATIONS.load(Ordering::Relaxed) / REQUESTS
    };
    let each = tokio::select! {
        each = count => each,
        outcome = proxy.run(std::future::pending(), std::future::pending()) => panic!("{outcome:?}"),
    };
    assert!((1..=MAX_FOR_A_REQUEST).contains(&each), "{each} allocations");
}
