//! Reaching the store, or saying why not.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Call, Process, command, eventually};
use crate::replicas::{FAILING_STORE, turn};
use crate::server::{PASSWORD, Server, free_port};

fn toml(store: &str) -> String {
    format!("shared_state = '{store}'\n{FAILING_STORE}\nupstreams.main.platform = 'emulator'")
}

#[track_caller]
fn assert_refused(store: &str, status: i32, words: &str) {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("dripgate.toml"), toml(store)).unwrap();
    let args = "serve --config dripgate.toml --listen 127.0.0.1:0 --status-listen 127.0.0.1:0";
    let output = command(dir.path()).args(args.split(' ')).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{message}");
    assert!(message.contains("shared_state") && message.contains(words), "{message}");
    assert!(!message.contains("sesame"), "{message}");
}

#[tokio::test]
async fn a_wrong_address_or_password_is_named_and_the_password_is_not() {
    let (_turn, store) = (turn().await, Server::start(""));
    let (host, closed) =
        (format!("127.0.0.1:{}", store.port), format!("127.0.0.1:{}", free_port()));
    assert_refused(&format!("redis://:shut-sesame@{host}"), 1, "WRONGPASS");
    assert_refused(&format!("redis://{host}"), 1, "Authentication required");
    assert_refused(&format!("redis://:{PASSWORD}@{closed}"), 1, &closed);
    assert_refused(&format!("redis+cluster://:{PASSWORD}@{host}"), 1, "cluster support disabled");
    assert_refused(&format!("redis+sentinel://:{PASSWORD}@{closed}/main"), 1, &closed);
    assert_refused(&format!("http://:{PASSWORD}@{host}"), 2, "expected redis://");

    let node = Server::start(&format!("cluster-enabled yes\ncluster-port {}", free_port()));
    assert_refused(&node.url(), 1, "redis+cluster://");
}

#[tokio::test]
async fn tls_is_verified() {
    let (_turn, dir, port) = (turn().await, TempDir::new().unwrap(), free_port());
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
                   -subj /CN=store -addext subjectAltName=IP:127.0.0.1 \
                   -addext basicConstraints=critical,CA:FALSE";
    let made = Command::new("openssl").current_dir(&dir).args(request.split(' ')).output();
    assert!(made.unwrap().status.success());
    let [cert, key] = ["cert", "key"].map(|name| dir.path().join(name).display().to_string());
    let store = Server::start(&format!(
        "tls-port {port}\ntls-cert-file '{cert}'\ntls-key-file '{key}'\ntls-auth-clients no"
    ));
    let url = format!("rediss://:{PASSWORD}@127.0.0.1:{port}");
    assert_refused(&url, 1, "certificate");

    let replica = Process::configured("serve", &toml(&url), &[("SSL_CERT_FILE", &cert)]);
    Call::to(&replica.url).output(1).send().await.ok();
    eventually(async || store.ask::<Vec<String>>("KEYS dripgate:1:{default}:spent::*").pop()).await;
}
