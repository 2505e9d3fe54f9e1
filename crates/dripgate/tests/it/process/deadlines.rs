//! Nothing slow is waited for without a deadline: not the ledger, and neither log.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{Machine, ledger_alert, read_page, terminate, until_ledger_alert};
use crate::harness::{Call, Process, eventually};

const REQUESTS: u32 = 10;

/// A busy machine can delay any reply, but a stalled ledger would delay them all. So the bound of one
/// second is put on the quickest.
async fn assert_replies_do_not_stall(gateway: &Process) {
    let mut quickest = Duration::MAX;
    for _ in 0..REQUESTS {
        let began = Instant::now();
        Call::to(&gateway.url).send().await.ok();
        quickest = quickest.min(began.elapsed());
    }
    assert!(quickest < Duration::from_secs(1), "{quickest:?}");
}

async fn assert_ledger_catches_up(machine: &Machine, mut gateway: Process) {
    eventually(async || ledger_alert(&gateway).await.is_none().then_some(())).await;
    assert!(terminate(&mut gateway).await.success());
    assert_eq!(machine.requests_in_ledger(0), REQUESTS);
}

#[tokio::test]
async fn another_programs_write_lock_stalls_no_reply_and_loses_nothing() {
    let machine = Machine::new().await;
    let gateway = machine.serve("");
    let other_program = machine.open_ledger();
    other_program.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_replies_do_not_stall(&gateway).await;
    until_ledger_alert(&gateway, "locked").await;
    drop(other_program);
    assert_ledger_catches_up(&machine, gateway).await;
}

#[tokio::test]
async fn a_disk_that_hangs_stalls_no_reply_and_loses_nothing() {
    let machine = Machine::new().await;
    let gateway = machine.serve("");
    machine.begin_fault("disk-hangs", "");
    assert_replies_do_not_stall(&gateway).await;
    until_ledger_alert(&gateway, "a write has taken over 750ms").await;
    machine.end_fault("disk-hangs");
    assert_ledger_catches_up(&machine, gateway).await;
}

#[tokio::test]
async fn a_disk_that_hangs_does_not_keep_the_process_from_failing() {
    let machine = Machine::new().await;
    let mut gateway = machine.serve("");
    machine.begin_fault("disk-hangs", "");
    Call::to(&gateway.url).send().await.ok();
    assert_eq!(terminate(&mut gateway).await.code(), Some(1));
    assert!(gateway.log().contains("cannot finish the ledger"), "{}", gateway.log());
}

async fn dropped_lines(gateway: &Process, log: &str) -> f64 {
    let metrics = read_page(gateway, "/metrics").await;
    let series = format!("dripgate_dropped_log_lines_total{{log=\"{log}\"}} ");
    metrics.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_full_pipe_on_standard_error_costs_only_lines() {
    let machine = Machine::new().await;
    // Each reload warns of each of these, which is about 40 kB.
    let keyless = (0..250).map(|number| format!("workspaces.w{number:060} = {{}}\n"));
    let toml =
        format!("[orgs.acme]\nworkspaces.app.keys = ['test']\n{}", String::from_iter(keyless));
    let mut gateway = Process::with_unread_stderr("serve", &machine.configuration(&toml));
    eventually(async || {
        gateway.signal(Signal::HUP);
        (dropped_lines(&gateway, "stderr").await > 0.0).then_some(())
    })
    .await;

    Call::to(&gateway.url).with("model", "claude-sonet").send().await.ok();
    Call::to(&gateway.url).send().await.ok();
    assert!(terminate(&mut gateway).await.success());
    assert_eq!(machine.requests_in_ledger(0), 2);
}

#[tokio::test]
async fn a_request_log_that_hangs_holds_up_neither_requests_nor_the_exit() {
    let machine = Machine::new().await;
    let mut gateway = machine.serve("request_log = 'requests'");
    // Opening a named pipe blocks until somebody reads it.
    fs::remove_file(gateway.dir().join("requests")).unwrap();
    let made = Command::new("mkfifo").arg("requests").current_dir(gateway.dir()).status();
    assert!(made.unwrap().success());
    assert_replies_do_not_stall(&gateway).await;
    assert!(terminate(&mut gateway).await.success());
    assert!(gateway.log().contains("has lost its last lines"), "{}", gateway.log());
}

#[tokio::test]
async fn lines_that_the_request_log_cannot_take_are_counted() {
    let machine = Machine::new().await;
    let gateway = machine.serve("request_log = 'requests'");
    fs::remove_file(gateway.dir().join("requests")).unwrap();
    fs::create_dir(gateway.dir().join("requests")).unwrap();
    assert_eq!(Call::to(&gateway.url).served_of(3).await, 3);
    eventually(async || (dropped_lines(&gateway, "requests").await == 3.0).then_some(())).await;
}
