//! What one worker thread runs on: a scheduler that shares its time between tenants by weight, a timer wheel, and
//! the readiness of its sockets.
//!
//! Everything here belongs to the thread that created its [`Executor`], and the free functions act on that thread's.

mod account;
mod clock;
mod deadline;
mod executor;
mod fair;
mod histogram;
mod load;
mod offload;
mod park;
mod reactor;
mod run;
mod task_times;
mod tasks;
mod timer;
mod turn;
mod turn_length;
mod wheel;
#[cfg(test)]
mod wheel_tests;

pub use account::{Account, Budget, TurnEnd, Usage};
pub use clock::Instant;
pub use deadline::Deadline;
pub use executor::{
    Executor, Task, become_newcomer, current_task, reset_turn_wait, spawn, switch_account, turn_wait, wake_account,
    wake_all,
};
pub use histogram::Histogram;
pub use load::{FullFlag, Load, load};
pub use offload::Offload;
pub use reactor::{Interest, Registration};
pub use run::Run;
pub use timer::Timer;
pub use turn::{
    TURN_WORK, ask_for_early_look, count_work, expect_answer, is_stepping_aside, is_waiting_for_own_turn, poll_gather,
    poll_operation, poll_own_turn, poll_spend, poll_turn, spend,
};
