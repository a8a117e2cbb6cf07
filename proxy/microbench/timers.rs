//! Evenkeel's timers beside tokio's and Pingora's, and its wheel under a mixed load.
#![expect(clippy::disallowed_methods, reason = "tokio's timers are the peer")]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::{pending, poll_fn, ready};
use std::hint::black_box;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant as Stopwatch};

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use evenkeel_runtime::{Account, Budget, Deadline, Executor, Instant, Timer, spawn};
use pingora_timeout::fast_timeout::fast_timeout;
use tokio::time::{sleep, sleep_until, timeout};

#[expect(dead_code, reason = "only part of it is measured")]
#[path = "../runtime/src/wheel.rs"]
mod wheel;

const MINUTE: Duration = Duration::from_secs(60);
const RESOLUTION: Duration = Duration::from_millis(10);
const MILLION: usize = 1_000_000;

fn on_tokio<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default()).unwrap();
    runtime.block_on(tokio::task::coop::unconstrained(work))
}

fn on_evenkeel<T: 'static>(work: impl Future<Output = T> + 'static) -> T {
    Executor::new(Default::default()).unwrap().run(async {
        let (finish, finished) = tokio::sync::oneshot::channel();
        spawn(Some(&account()), async { drop(finish.send(work.await)) });
        finished.await.unwrap()
    })
}

fn account() -> Rc<Account> {
    Account::new(Budget { weight: 100, polls_per_turn: 128 })
}

/// As the proxy works it out: from the reading that the scheduler takes anyway.
fn in_a_minute() -> Option<Deadline> {
    Some(Deadline::new(black_box(Instant::recent()) + black_box(MINUTE), black_box(RESOLUTION)))
}

/// Makes a future, polls it once and drops it, `times` over.
async fn poll_once<F: Future>(times: u64, is_ready: bool, mut make: impl FnMut() -> F) -> Duration {
    poll_fn(|cx| {
        let start = Stopwatch::now();
        for _ in 0..times {
            assert_eq!(black_box(pin!(make()).poll(cx)).is_ready(), is_ready);
        }
        Poll::Ready(start.elapsed())
    })
    .await
}

fn timeouts<F: Future + 'static>(
    criterion: &mut Criterion,
    name: &str,
    is_ready: bool,
    work: impl Fn() -> F + Copy + 'static,
) {
    let mut group = criterion.benchmark_group(name);
    let ours = move || async move { Timer::default().limit(in_a_minute, work()).await };
    group.bench_function("Evenkeel", |it| it.iter_custom(|times| on_evenkeel(poll_once(times, is_ready, ours))));
    group.bench_function("tokio", |it| {
        it.iter_custom(|times| on_tokio(poll_once(times, is_ready, || timeout(MINUTE, work()))))
    });
    group.bench_function("pingora-timeout", |it| {
        it.iter_custom(|times| on_tokio(poll_once(times, is_ready, || fast_timeout(MINUTE, work()))));
    });
}

fn push_back(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("push back");
    group.bench_function("Evenkeel", |bencher| {
        bencher.iter_custom(|times| {
            on_evenkeel(async move {
                let (mut timer, start) = (Timer::default(), Stopwatch::now());
                (0..times).for_each(|_| assert!(!in_a_minute().is_some_and(|deadline| timer.has_expired(deadline))));
                start.elapsed()
            })
        });
    });
    group.bench_function("tokio", |bencher| {
        bencher.iter_custom(|times| {
            on_tokio(async {
                let (mut timer, start) = (pin!(sleep(MINUTE)), Stopwatch::now());
                for _ in 0..times {
                    timer.as_mut().reset(tokio::time::Instant::now() + MINUTE);
                    assert!(timer.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
                }
                start.elapsed()
            })
        });
    });
}

/// Timers on a virtual clock.
trait Timers {
    type Key: Copy;
    fn add(&mut self, deadline: u64, owner: usize) -> Self::Key;
    fn remove(&mut self, key: Self::Key);
    fn fire(&mut self, now: u64, owners: &mut Vec<usize>);
}

impl Timers for wheel::Wheel<usize> {
    type Key = wheel::Key;

    fn add(&mut self, deadline: u64, owner: usize) -> Self::Key {
        self.insert(deadline, owner)
    }

    fn remove(&mut self, key: Self::Key) {
        self.cancel(key);
    }

    fn fire(&mut self, now: u64, owners: &mut Vec<usize>) {
        while !self.step(now, 256, |owner| owners.push(owner)) {}
    }
}

impl Timers for BTreeMap<(u64, usize), ()> {
    type Key = (u64, usize);

    fn add(&mut self, deadline: u64, owner: usize) -> Self::Key {
        self.insert((deadline, owner), ());
        (deadline, owner)
    }

    fn remove(&mut self, key: Self::Key) {
        self.remove(&key);
    }

    fn fire(&mut self, now: u64, owners: &mut Vec<usize>) {
        while let Some(first) = self.first_entry().filter(|first| first.key().0 <= now) {
            owners.push(first.remove_entry().0.1);
        }
    }
}

/// A quarter each: short timers that fire, long ones that fire, long ones that are for ever pushed back, and medium
/// ones that are moved earlier or cancelled. One that ends is set again. Gives the time for that many operations.
fn mix<T: Timers>(mut timers: T, count: usize) -> impl FnMut(u64) -> Duration {
    let (mut dice, mut now, mut fired) = (fastrand::Rng::with_seed(1), 0, Vec::new());
    let delay = |owner: usize, dice: &mut fastrand::Rng| {
        dice.u64([5..100, 10_000..60_000, 30_000..31_000, 500..5000][owner % 4].clone())
    };
    let mut keys: Vec<_> = (0..count).map(|owner| timers.add(delay(owner, &mut dice), owner)).collect();
    move |wanted| {
        let (start, mut operations) = (Stopwatch::now(), 0);
        while operations < wanted {
            now += 1;
            timers.fire(now, &mut fired);
            operations += fired.len() as u64;
            for owner in fired.drain(..) {
                keys[owner] = timers.add(now + delay(owner, &mut dice), owner);
            }
            for _ in 0..count / 100 {
                let owner = dice.usize(..count) | 2;
                timers.remove(keys[owner]);
                let is_hastened = owner % 4 == 3 && dice.bool();
                keys[owner] = timers.add(now + delay(owner, &mut dice) / if is_hastened { 4 } else { 1 }, owner);
                operations += 1;
            }
        }
        start.elapsed().mul_f64(wanted as f64 / operations as f64)
    }
}

fn mixed(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("mixed");
    for count in [1000, 10_000, 100_000, MILLION] {
        let (mut ours, mut tree) = (mix(wheel::Wheel::new(0), count), mix(BTreeMap::new(), count));
        group.bench_function(BenchmarkId::new("Evenkeel", count), |bencher| bencher.iter_custom(&mut ours));
        group.bench_function(BenchmarkId::new("BTreeMap", count), |bencher| bencher.iter_custom(&mut tree));
    }
}

/// The longest that one more task, which always has work, goes without running from `from` until no timer is left.
async fn longest_pause<F: Future>(from: Stopwatch, left: Rc<Cell<usize>>, give_way: impl Fn() -> F) -> Duration {
    let (mut last, mut longest) = (Stopwatch::now(), Duration::ZERO);
    while left.get() > 0 {
        give_way().await;
        let now = Stopwatch::now();
        longest = longest.max(now.saturating_duration_since(std::mem::replace(&mut last, now).max(from)));
    }
    longest
}

async fn give_way() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            Poll::Ready(())
        } else {
            cx.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await;
}

fn expiry(_: &mut Criterion) {
    const SET_UP: Duration = Duration::from_secs(4);
    let ours = on_evenkeel(async {
        let (left, tenant, from) = (Rc::new(Cell::new(MILLION)), account(), Stopwatch::now() + SET_UP);
        let deadline = Deadline::new(Instant::now() + SET_UP, RESOLUTION);
        for left in std::iter::repeat_n(left.clone(), MILLION) {
            spawn(Some(&tenant), async move {
                Timer::default().limit(|| Some(deadline), pending::<()>()).await;
                left.update(|left| left - 1);
            });
        }
        longest_pause(from, left, give_way).await
    });
    let theirs = on_tokio(async {
        let (left, from) = (Rc::new(Cell::new(MILLION)), Stopwatch::now() + SET_UP);
        for left in std::iter::repeat_n(left.clone(), MILLION) {
            tokio::task::spawn_local(async move {
                sleep_until(from.into()).await;
                left.update(|left| left - 1);
            });
        }
        tokio::task::spawn_local(longest_pause(from, left, tokio::task::yield_now)).await.unwrap()
    });
    println!("longest pause while a million timers expire together: Evenkeel {ours:.1?}, tokio {theirs:.1?}");
}

fn ready_and_cancelled(criterion: &mut Criterion) {
    timeouts(criterion, "ready", true, || ready(black_box(1)));
    timeouts(criterion, "arm and cancel", false, pending::<()>);
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(1));
    targets = ready_and_cancelled, push_back, mixed, expiry
}
criterion_main!(benches);
