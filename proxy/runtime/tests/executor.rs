use std::cell::{Cell, RefCell};
use std::future::{pending, poll_fn};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use evenkeel_runtime::{
    Account, Budget, Deadline, Executor, Instant, Interest, Offload, Registration, TURN_WORK, Timer, TurnEnd,
    ask_for_early_look, expect_answer, poll_gather, poll_operation, poll_own_turn, spawn, spend, switch_account,
    wake_account,
};
use tokio::sync::{mpsc, oneshot};

/// Runs `test` beside an executor, not on it.
fn beside_an_executor<F: Future<Output = ()>>(test: impl FnOnce() -> F) {
    Executor::new(Default::default()).unwrap().run(test());
}

/// A connected pair, of which the first is watched and is known to be empty.
fn socket_pair() -> ((UnixStream, Registration), UnixStream) {
    let (near, far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).unwrap();
    let registration = Registration::new(&near).unwrap();
    registration.note_not_ready(Interest::Read);
    ((near, registration), far)
}

async fn read_byte((socket, registration): &(UnixStream, Registration)) -> u8 {
    let mut byte = [0];
    poll_fn(|cx| registration.poll_io(Interest::Read, cx, || (&*socket).read(&mut byte))).await.unwrap();
    byte[0]
}

fn account(polls_per_turn: u32) -> Rc<Account> {
    Account::new(Budget { weight: 100, polls_per_turn })
}

async fn finish<T: 'static>(account: Option<&Rc<Account>>, work: impl Future<Output = T> + 'static) -> Option<T> {
    let (send, receive) = oneshot::channel();
    spawn(account, async { drop(send.send(work.await)) });
    receive.await.ok()
}

async fn operation() {
    poll_fn(|cx| poll_operation(cx, |_| Poll::Ready(()))).await;
}

fn spin(time: Duration) {
    let start = Instant::now();
    while Instant::now().since(start) < time {}
}

#[test]
fn a_turn_ends_when_its_operations_are_used() {
    beside_an_executor(|| async {
        let tenant = account(1);
        finish(Some(&tenant), async {
            for _ in 0..50 {
                operation().await;
            }
        })
        .await;
        assert_eq!(tenant.usage().turns(TurnEnd::Polls), 49);
    });
}

#[test]
fn a_turn_ends_when_its_time_is_used() {
    beside_an_executor(|| async {
        let tenant = account(4096);
        finish(Some(&tenant), async {
            for _ in 0..20 {
                poll_fn(|cx| poll_operation(cx, |_| Poll::Ready(())).map(|()| spin(Duration::from_micros(200)))).await;
            }
        })
        .await;
        assert!(tenant.usage().turns(TurnEnd::Time) >= 9);
        assert_eq!(tenant.usage().turns(TurnEnd::Polls), 0);
    });
}

#[test]
fn a_turn_ends_when_its_counted_work_is_done() {
    beside_an_executor(|| async {
        let (tenant, piece) = (account(4096), TURN_WORK / 3 + 1);
        finish(Some(&tenant), async move {
            for _ in 0..300 {
                spend(piece).await;
            }
        })
        .await;
        assert_eq!(tenant.usage().longest_run.work, 3 * piece);
    });
}

#[test]
fn a_tenant_woken_by_its_socket_does_not_wait_for_a_flood_to_take_a_lap() {
    beside_an_executor(|| async {
        let (flood, polls) = (account(128), Rc::new(Cell::new(0)));
        let (near, mut far) = socket_pair();
        for _ in 0..1000 {
            let polls = polls.clone();
            spawn(
                Some(&flood),
                poll_fn(move |cx| {
                    polls.set(polls.get() + 1);
                    spin(Duration::from_micros(50));
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }),
            );
        }
        let quiet = account(128);
        let overtaken = finish(Some(&quiet), async move {
            far.write_all(b"x").unwrap();
            let before = polls.get();
            read_byte(&near).await;
            polls.get() - before
        });
        // At worst the quiet tenant was billed a preemption: 5 ms, or 100 of these polls.
        assert!(overtaken.await.unwrap() <= 120);
    });
}

#[test]
fn a_newcomer_is_billed_once_its_tenant_is_known() {
    beside_an_executor(|| async {
        let tenant = account(128);
        let joined = tenant.clone();
        finish(None, async move {
            spin(Duration::from_millis(2));
            Timer::default().sleep(Duration::from_millis(1)).await;
            assert_eq!(joined.usage().time, Duration::ZERO);
            switch_account(&joined).await;
        })
        .await
        .unwrap();
        assert!(tenant.usage().time >= Duration::from_millis(2));
        assert_eq!(tenant.usage().turns(TurnEnd::Idle), 1);
    });
}

#[test]
fn offloaded_work_is_billed_even_if_its_caller_has_gone() {
    beside_an_executor(|| async {
        let (tenant, thread) = (account(128), Offload::start("test", 1, || {}).unwrap());
        let ((begin, begun), (release, released)) = (oneshot::channel(), std::sync::mpsc::channel::<()>());
        let (payer, offload) = (tenant.clone(), thread.clone());
        let caller = spawn(Some(&tenant), async move {
            let work = move || {
                begin.send(()).unwrap();
                let _ = released.recv();
                let cpu_time = || rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
                let start = cpu_time();
                while Duration::try_from(cpu_time() - start).unwrap() < Duration::from_millis(30) {}
            };
            offload.run(&payer, work).await;
        });
        begun.await.unwrap();
        caller.cancel();
        drop(release);
        let payer = tenant.clone();
        finish(Some(&tenant), async move { thread.run(&payer, || ()).await }).await.unwrap();
        assert!(tenant.usage().time >= Duration::from_millis(30));
    });
}

#[test]
fn a_full_worker_gives_an_offloaded_job_its_tenants_turns() {
    beside_an_executor(|| async {
        let (tenant, flood, thread) = (account(128), account(128), Offload::start("test", 1, || {}).unwrap());
        spawn(Some(&flood), async {
            loop {
                evenkeel_runtime::spend(TURN_WORK).await;
            }
        });
        // It uses no CPU time, so only lent turns can add up to what the test waits for.
        let (release, released) = std::sync::mpsc::channel::<()>();
        let billed = tenant.clone();
        spawn(Some(&tenant), async move { _ = thread.run(&billed, move || released.recv()).await });
        let watch = async move {
            while tenant.usage().turns(TurnEnd::Time) < 50 {
                Timer::default().sleep(Duration::from_millis(5)).await;
            }
            assert!(tenant.usage().time >= Duration::from_millis(5));
        };
        finish(Some(&account(128)), watch).await.unwrap();
        drop(release);
    });
}

#[test]
fn a_panic_ends_only_its_own_task() {
    beside_an_executor(|| async {
        let tenant = account(128);
        assert_eq!(finish(Some(&tenant), async { panic!("on purpose") }).await, None::<()>);
        assert_eq!(finish(Some(&tenant), async { 7 }).await, Some(7));
    });
}

#[test]
fn a_closed_sockets_copy_does_not_make_its_successor_ready() {
    beside_an_executor(|| async {
        let (closed, far) = socket_pair();
        let _copy = closed.0.try_clone().unwrap();
        drop(closed);
        let (successor, _its_far_end) = socket_pair();
        drop(far);
        let is_ready = finish(None, async move {
            Timer::default().sleep(Duration::from_millis(2)).await;
            poll_fn(|cx| Poll::Ready(successor.1.poll_ready(Interest::Reset, cx).is_ready())).await
        });
        assert_eq!(is_ready.await, Some(false));
    });
}

#[test]
fn another_thread_can_wake_a_task() {
    beside_an_executor(|| async {
        let (send, receive) = oneshot::channel();
        let mut send = Some(send);
        let woken = finish(None, async move {
            let wake_from_afar = poll_fn(|_| {
                send.take().map(|send| std::thread::spawn(|| send.send(7)));
                Poll::Pending
            });
            tokio::select! { biased; value = receive => value.unwrap(), value = wake_from_afar => value }
        });
        assert_eq!(woken.await, Some(7));
    });
}

#[test]
fn rousing_applies_a_shorter_timeout_to_every_waiting_task_of_that_tenant_alone() {
    beside_an_executor(|| async {
        let (changed, other) = (account(128), account(128));
        let timeout = Rc::new(Cell::new(Duration::from_secs(3600)));
        let (fired, mut firings) = mpsc::unbounded_channel();
        let start = Instant::now();
        for tenant in std::iter::repeat_n([&changed, &other], 1000).flatten() {
            let (timeout, fired, is_changed) = (timeout.clone(), fired.clone(), Rc::ptr_eq(tenant, &changed));
            spawn(Some(tenant), async move {
                let deadline = || Some(Deadline::new(start + timeout.get(), Duration::ZERO));
                Timer::default().limit(deadline, pending::<()>()).await;
                fired.send(is_changed).unwrap();
            });
        }
        finish(Some(&changed), async {}).await;
        finish(Some(&other), async {}).await;
        timeout.set(Duration::from_millis(1));
        wake_account(&changed);
        for _ in 0..1000 {
            assert_eq!(firings.recv().await, Some(true));
        }
    });
}

#[test]
fn work_that_became_ready_while_the_worker_was_busy_beats_its_deadline() {
    beside_an_executor(|| async {
        let tenant = account(128);
        let (near, mut far) = socket_pair();
        let outcome = Rc::new(RefCell::new(None));
        let noted = outcome.clone();
        let deadline = Deadline::new(Instant::now() + Duration::from_millis(1), Duration::ZERO);
        finish(Some(&tenant), async move {
            // The byte arrives and the deadline passes within one poll, before the I/O driver can see either.
            far.write_all(b"x").unwrap();
            poll_fn(|cx| poll_operation(cx, |_| Poll::Ready(())).map(|()| spin(Duration::from_millis(5)))).await;
            *noted.borrow_mut() = Timer::default().limit(|| Some(deadline), read_byte(&near)).await;
        })
        .await;
        assert_eq!(outcome.take().unwrap(), b'x');
    });
}

#[test]
fn a_cancelled_task_is_dropped_at_once_even_from_the_queue_and_its_handle_goes_dead() {
    beside_an_executor(|| async {
        let (tenant, held) = (account(128), Rc::new(()));
        let copy = held.clone();
        let task = spawn(Some(&tenant), async move { panic!("it ran, with {copy:?}") });
        task.cancel();
        assert_eq!(Rc::strong_count(&held), 1);
        let (send, receive) = oneshot::channel();
        spawn(Some(&tenant), async { send.send(()).unwrap() });
        task.cancel();
        receive.await.expect("the task that took its slot runs");
    });
}

#[test]
fn time_behind_another_tenant_counts_as_waiting() {
    beside_an_executor(|| async {
        let (first, second) = (account(128), account(128));
        let waiter = second.clone();
        let (send, receive) = oneshot::channel();
        spawn(Some(&first), async move {
            spawn(Some(&waiter), async { send.send(()).unwrap() });
            spin(Duration::from_millis(20));
        });
        receive.await.unwrap();
        assert!(second.usage().waited >= Duration::from_millis(20));
    });
}

#[test]
fn writes_are_gathered_in_batches_and_no_task_keeps_to_the_front() {
    beside_an_executor(|| async {
        let (tenant, log) = (account(128), Rc::new(RefCell::new(String::new())));
        for log in std::iter::repeat_n(log.clone(), 130) {
            spawn(Some(&tenant), async move {
                log.borrow_mut().push('p');
                for _ in 0..3 {
                    poll_fn(poll_gather).await;
                }
                log.borrow_mut().push('w');
            });
        }
        finish(Some(&tenant), async {}).await;
        assert_eq!(*log.borrow(), ["p".repeat(65), "w".repeat(65)].concat().repeat(2));
    });
}

#[test]
fn an_awaited_answer_goes_ahead_of_the_backlog_once_for_each_time_through_the_queue() {
    assert_places(expect_answer, [65, 300]);
}

#[test]
fn an_early_look_goes_ahead_of_the_backlog_each_time() {
    assert_places(ask_for_early_look, [65, 164]);
}

/// How many of 300 others have run when a task is served that is woken by the first, and again by the hundredth.
fn assert_places(before_waiting: fn(), expected: [usize; 2]) {
    beside_an_executor(|| async {
        let (tenant, others_run) = (account(128), Rc::new(Cell::new(0)));
        let (answer, mut answers) = mpsc::unbounded_channel();
        let (report, reported) = oneshot::channel();
        let count = others_run.clone();
        spawn(Some(&tenant), async move {
            let mut places = Vec::new();
            for _ in 0..2 {
                before_waiting();
                answers.recv().await;
                places.push(count.get());
            }
            report.send(places).unwrap();
        });
        for (answer, count) in std::iter::repeat_n((answer, others_run), 300) {
            spawn(Some(&tenant), async move {
                count.update(|count| count + 1);
                if [1, 100].contains(&count.get()) {
                    answer.send(()).unwrap();
                }
            });
        }
        assert_eq!(reported.await.unwrap(), expected);
    });
}

#[test]
fn the_sockets_are_looked_at_after_each_turn_that_runs_out() {
    beside_an_executor(|| async {
        let ((near, registration), mut far) = socket_pair();
        let tenant = account(128);
        let turns_until_seen = finish(Some(&tenant), async move {
            far.write_all(b"x").unwrap();
            let mut turns = 0;
            while poll_fn(|cx| Poll::Ready(registration.poll_ready(Interest::Read, cx).is_pending())).await {
                evenkeel_runtime::count_work(TURN_WORK);
                spend(0).await;
                turns += 1;
            }
            drop(near);
            turns
        });
        assert_eq!(turns_until_seen.await, Some(1));
    });
}

#[test]
fn work_that_cannot_pause_begins_its_tenants_next_turn() {
    beside_an_executor(|| async {
        let (tenant, order) = (account(128), Rc::new(RefCell::new(Vec::new())));
        let task = |name, needs_own_turn| {
            let (tenant, order) = (tenant.clone(), order.clone());
            async move {
                if needs_own_turn {
                    poll_fn(poll_own_turn).await;
                }
                order.borrow_mut().push((name, tenant.usage().turns(TurnEnd::Time)));
            }
        };
        spawn(Some(&tenant), task("first", true));
        spawn(Some(&tenant), task("second", true));
        finish(Some(&tenant), task("third", false)).await.unwrap();
        assert_eq!(order.borrow()[..2], [("first", 0), ("second", 1)]);
    });
}
