//! What a change of configuration costs a worker, and what requests see of it meanwhile.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use evenkeel_config::{
    Action, Backend, Change, Host, HostKey, HostPattern, PathMatch, Route, Site, StripLists, Target, Tenant,
};
use evenkeel_e2e::client::{Client, Protocol, get, tcp};
use evenkeel_e2e::origin::{Origin, full};
use evenkeel_e2e::{patiently, raw};
use evenkeel_proxy::{Options, Proxy};
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

/// Allocated or freed, by the workers.
static BYTES: AtomicUsize = AtomicUsize::new(0);
/// The count is the process's.
static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

thread_local! {
    /// The client, the origin and the proxy's control side all run on the test's own thread.
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(layout: Layout) {
    if !IS_EXEMPT.get() {
        BYTES.fetch_add(layout.size(), Ordering::Relaxed);
    }
}

#[expect(unsafe_code, reason = "an allocator has no safe interface")]
// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(layout);
        unsafe { System.dealloc(pointer, layout) }
    }
}

async fn with_proxy(test: impl AsyncFnOnce(&Proxy, SocketAddr)) {
    IS_EXEMPT.set(true);
    let _alone = ONE_AT_A_TIME.lock().await;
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
    tokio::select! {
        () = test(&proxy, http) => {}
        outcome = proxy.run(std::future::pending(), std::future::pending()) => panic!("{outcome:?}"),
    }
}

fn tenant(name: &str) -> Change {
    Change::Tenant(name.into(), Some(Arc::default()))
}

fn backend(name: &str, endpoints: impl IntoIterator<Item = SocketAddr>) -> Change {
    let backend = Backend { endpoints: Vec::from_iter(endpoints), ..Backend::default() };
    Change::Backend(name.into(), Some(backend.into()))
}

fn key(host: &str) -> HostKey {
    HostKey::main(HostPattern::Exact(host.into()))
}

fn host(name: &str, tenant: &str, backend: &str) -> Change {
    let target = Target { action: Action::Forward(backend.into()), ..Target::refusing("a/web".into()) };
    let routes = [Route { path: "/".to_owned(), matching: PathMatch::Prefix, target, conditions: None }].into();
    let sites = [Site { routes, ..Site::new(tenant.into()) }].into();
    Change::Host(key(name), Some(Host { claimant: Some(tenant.into()), sites, ..Host::default() }.into()))
}

#[tokio::test]
async fn a_worker_neither_builds_nor_frees_a_million_endpoints_or_ten_thousand_hosts() {
    with_proxy(async |proxy, http| {
        let origin = Origin::start("a").await;
        proxy.apply(vec![tenant("a"), backend("web", [origin.address]), host("a.test", "a", "web")]).await.unwrap();

        // No request goes to these.
        let ports = |first: u32| {
            let pods =
                move |port| (first..first + 10_000).map(move |pod| (Ipv4Addr::from(0x7f01_0000 + pod), port).into());
            (1..=100).map(move |port| backend(&format!("port {port}"), pods(port)))
        };
        let names = || (0..10_000).map(|number| format!("{number}.test"));
        let added = ports(0).chain(names().map(|name| host(&name, "a", "web"))).collect();
        let removed = (1..=100).map(|port| Change::Backend(format!("port {port}").into(), None));
        let removed = removed.chain(names().map(|name| Change::Host(key(&name), None))).collect();
        for (changes, status) in [(added, 200), (ports(5000).collect(), 200), (removed, 404)] {
            BYTES.store(0, Ordering::Relaxed);
            proxy.apply(changes).await.unwrap();
            let bytes = BYTES.load(Ordering::Relaxed);
            // The addresses of one port alone take 320,000.
            assert!(bytes < 200_000, "{bytes} bytes");
            assert_eq!(get(http, "9999.test", "/").await.status(), status);
        }
    })
    .await;
}

/// The names put the tenant and the backend that are in use behind several steps' worth of others.
#[tokio::test]
async fn no_request_sees_half_of_a_change_that_takes_many_steps() {
    with_proxy(async |proxy, http| {
        let origins = [Origin::start("0").await, Origin::start("1").await];
        let version = |number: usize| {
            let (address, strip) = (origins[number].address, vec![format!("x-{number}")]);
            let tuned =
                Arc::new(Tenant { strip: StripLists { request: strip, response: vec![] }, ..Tenant::default() });
            let mut changes = Vec::new();
            for name in (0..200).map(|index| index.to_string()).chain(["z".to_owned()]) {
                changes.push(Change::Tenant(name.as_str().into(), Some(tuned.clone())));
                changes.push(backend(&name, [address]));
                changes.push(backend(&format!("{name} of {number}"), [address]));
                changes.push(Change::Backend(format!("{name} of {}", 1 - number).into(), None));
            }
            changes.extend([host("kept.test", "z", "z"), host("replaced.test", "z", &format!("z of {number}"))]);
            changes
        };
        proxy.apply(version(0)).await.unwrap();

        let (is_done, answers) = (Cell::new(false), Cell::new(0));
        let ask = async |name| {
            let mut client = Client::over(tcp(http).await, name, Protocol::Http1).await;
            while !is_done.get() {
                let request = client.request("/").header("x-0", "kept").header("x-1", "kept");
                let reply = client.send(request, full("")).await.unwrap();
                assert_eq!(reply.status(), 200, "{reply:?}");
                let seen = reply.seen();
                let stripped = format!("x-{}", seen["origin"].as_str().unwrap());
                assert!(!seen.to_string().contains(&stripped), "{seen}");
                answers.update(|count| count + 1);
            }
        };
        let change = async {
            for round in (1..).take_while(|round| *round < 30 || answers.get() < 300) {
                proxy.apply(version(round % 2)).await.unwrap();
            }
            is_done.set(true);
        };
        tokio::join!(change, join_all(["kept.test", "replaced.test"].repeat(2).into_iter().map(ask)));
    })
    .await;
}

#[tokio::test]
async fn only_the_endpoints_that_go_lose_their_idle_connections() {
    with_proxy(async |proxy, http| {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (first, other) = (listener.local_addr().unwrap(), Origin::start("other").await);
        for removal in [backend("web", [other.address]), Change::Backend("web".into(), None)] {
            proxy.apply(vec![tenant("a"), backend("web", [first]), host("a.test", "a", "web")]).await.unwrap();
            let mut pooled = None;
            for _ in 0..2 {
                let answer = async {
                    if pooled.is_none() {
                        pooled = Some(listener.accept().await.unwrap().0);
                    }
                    let socket = pooled.as_mut().unwrap();
                    raw::through(socket, "\r\n\r\n").await.unwrap();
                    socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
                };
                assert_eq!(tokio::join!(get(http, "a.test", "/"), patiently(answer)).0.status(), 204);
                proxy.apply(vec![backend("web", [first, other.address])]).await.unwrap();
                proxy.apply(vec![backend("web", [first])]).await.unwrap();
            }
            proxy.apply(vec![removal]).await.unwrap();
            assert_eq!(patiently(pooled.unwrap().read(&mut [0])).await.unwrap(), 0);
        }
    })
    .await;
}
