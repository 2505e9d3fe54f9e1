//! A background task dies. The binary has no switch for that, so the machine fails a system call that
//! never fails, at which Rust's standard library panics in whichever task made it.

use super::Machine;
use crate::harness::{Call, Process, eventually};

async fn assert_fails_loudly(mut gateway: Process, task: &str) {
    assert_eq!(gateway.exit().await.code(), Some(1));
    let log = gateway.log();
    assert!(log.contains("panicked at"), "{log}");
    assert!(log.contains(&format!("error: the background task `{task}` has died")), "{log}");
}

#[tokio::test]
async fn the_death_of_a_task_ends_the_process_with_its_usage_saved() {
    let machine = Machine::new().await;
    let mut gateway = machine.serve("");
    Call::to(&gateway.url).send().await.ok();
    // The only background task that reads the machine's clock is the one that saves the state. A
    // connection reads it too, and its panic ends only itself, so the fault is repeated.
    eventually(async || {
        machine.begin_fault("clock-fails", "");
        gateway.child.try_wait().unwrap()
    })
    .await;
    assert_fails_loudly(gateway, "saver").await;
    assert_eq!(machine.requests_in_ledger(0), 1);
}

#[tokio::test]
async fn the_death_of_a_thread_ends_the_process_and_leaves_no_request_hanging() {
    for thread in ["ledger", "request log"] {
        let machine = Machine::new().await;
        let gateway = machine.serve("request_log = 'requests'");
        // The ledger's thread sleeps only while another request is in flight.
        let open = Call::to(&gateway.url).with("model", "silent").request().send();
        let open = tokio::spawn(open);
        eventually(async || (machine.upstream.count() == 1).then_some(())).await;
        machine.begin_fault(&format!("sleep-fails-in-{thread}"), "");
        // The process may end before this reply does.
        let _ = Call::to(&gateway.url).request().send().await;

        assert_fails_loudly(gateway, thread).await;
        assert!(open.await.unwrap().is_err());
    }
}
