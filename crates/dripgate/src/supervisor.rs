//! Turns the death of a background task or thread into a failure of the process.
//!
//! Requests depend on the timer, the ledger's writer, the listeners and the fleet's tasks. If one of
//! those died unnoticed, requests would hang or go uncharged while `/healthz` still said 200. So each
//! is started through this module, and each command that serves also waits for [`failure`]. They are
//! all loops that end only when they are told to, so a panic is the one way in which they can die.
//!
//! A request's own task is not supervised. Its panic ends only its connection, because one bad
//! request must not stop the gateway for everyone.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::anyhow;
use futures_util::FutureExt;
use tokio::sync::SetOnce;

/// The name of the first task or thread that has died.
static FIRST_DEATH: SetOnce<&'static str> = SetOnce::const_new();

/// Runs `task`, and reports it under `name` if it panics.
pub async fn supervised(name: &'static str, task: impl Future<Output = ()>) {
    if AssertUnwindSafe(task).catch_unwind().await.is_err() {
        report_death(name);
    }
}

/// Runs `work` on a new thread called `name`, and reports it if it panics.
pub fn spawn_thread(name: &'static str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(move || {
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            report_death(name);
        }
    })?;
    Ok(())
}

/// Runs `work` on a thread that may block. If it panics, so does the calling task, so that the
/// supervisor hears of it.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The work is cancelled only when the runtime shuts down, which drops this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Waits until a supervised task or thread has died, and returns the error to exit with.
pub async fn failure() -> anyhow::Error {
    let name = FIRST_DEATH.wait().await;
    anyhow!("the background task `{name}` has died, so dripgate stops; this is a bug")
}

fn report_death(name: &'static str) {
    // A later death is most likely a result of the first, and is not reported.
    let _ = FIRST_DEATH.set(name);
}
