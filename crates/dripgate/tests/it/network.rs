//! The real binary among TLS, proxies and signals.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::{
    Call, Process, ScriptedReply, ScriptedUpstream, events, eventually, within_timeout,
};

/// A name that the gateway does not take for loopback, so that proxy variables apply to it.
const REMOTE_HOST: &str = "upstream.localhost";

fn gateway(url: &str, env: &[(&str, &str)]) -> Process {
    let toml =
        format!("upstreams.main = {{ url = '{url}', key = 'k' }}\norgs.acme.max_wait = '0s'");
    Process::configured("serve", &toml, env)
}

fn call(gateway: &Process) -> Call {
    Call::to(&gateway.url).emulate("hold=0s")
}

/// An emulator that serves HTTPS, and the certificate of the authority that vouches for it.
fn secure_emulator(dir: &TempDir) -> (Process, PathBuf) {
    let issue = |args: &str| {
        let new = "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let mut openssl = Command::new("openssl");
        let done = openssl.args(new.split(' ').chain(args.split(' '))).current_dir(dir).output();
        assert!(done.as_ref().is_ok_and(|done| done.status.success()), "openssl: {done:?}");
    };
    issue("-subj /CN=authority -keyout ca.key -out ca.pem");
    issue(&format!(
        "-subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
         -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:{REMOTE_HOST}"
    ));
    let [cert, key, authority] =
        ["cert.pem", "key.pem", "ca.pem"].map(|name| dir.path().join(name));
    let toml = format!("tls = {{ cert = {cert:?}, key = {key:?} }}");
    (Process::configured("emulate", &toml, &[]), authority)
}

#[tokio::test]
async fn tls_is_served_and_an_upstreams_certificate_is_checked() {
    let [dir, other_dir] = [(); 2].map(|()| TempDir::new().unwrap());
    let ((emulator, authority), (_, stranger)) =
        (secure_emulator(&dir), secure_emulator(&other_dir));
    assert!(emulator.url.starts_with("https://"));

    let trusting = gateway(&emulator.url, &[("SSL_CERT_FILE", authority.to_str().unwrap())]);
    call(&trusting).streamed().follow().await.until("message_stop").await;
    let wary = gateway(&emulator.url, &[("SSL_CERT_FILE", stranger.to_str().unwrap())]);
    call(&wary).send().await.fails(502, "certificate");
}

#[tokio::test]
async fn plain_http_needs_no_root_certificates() {
    let emulator = Process::start(&["emulate"]);
    call(&gateway(&emulator.url, &[("SSL_CERT_FILE", "/dev/null")])).send().await.ok();
}

#[tokio::test]
async fn https_goes_through_a_tunnel_of_the_proxy() {
    let dir = TempDir::new().unwrap();
    let (emulator, authority) = secure_emulator(&dir);
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy_url = format!("http://{}", proxy.local_addr().unwrap());
    let env = [("HTTPS_PROXY", proxy_url.as_str()), ("SSL_CERT_FILE", authority.to_str().unwrap())];
    let gateway = gateway(&emulator.url.replace("127.0.0.1", REMOTE_HOST), &env);
    let reply = call(&gateway).spawn();

    let (mut near, mut head) =
        (BufReader::new(within_timeout(proxy.accept()).await.unwrap().0), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(near.read_line(&mut head).await.unwrap(), 0);
    }
    assert!(head.starts_with(&format!("CONNECT {REMOTE_HOST}:")), "{head}");
    near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    let mut far = TcpStream::connect(emulator.url.trim_start_matches("https://")).await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
    reply.await.unwrap().ok();
}

#[tokio::test]
async fn http_goes_through_the_proxy_unless_it_is_for_loopback() {
    let proxy =
        ScriptedUpstream::replying([ScriptedReply::message(json!({ "output_tokens": 1 }))]).await;
    let (emulator, env) = (Process::start(&["emulate"]), [("http_proxy", proxy.url.as_str())]);
    call(&gateway(&emulator.url, &env)).send().await.ok();
    assert_eq!(proxy.count(), 0);

    let far = emulator.url.replace("127.0.0.1", REMOTE_HOST);
    call(&gateway(&far, &env)).send().await.ok();
    assert_eq!(proxy.received()[0].uri().to_string(), format!("{far}/v1/messages"));
}

/// Plays a SOCKS5 proxy for one connection, which it joins to `upstream` whatever it is asked for.
/// Returns the address that it was asked for, as the protocol spells it.
async fn serve_socks(proxy: TcpListener, upstream: &str) -> Vec<u8> {
    let mut near = within_timeout(proxy.accept()).await.unwrap().0;
    let mut greeting = [0; 3];
    near.read_exact(&mut greeting).await.unwrap();
    assert_eq!(greeting, [5, 1, 0]);
    near.write_all(&[5, 0]).await.unwrap();

    let mut command = [0; 4];
    near.read_exact(&mut command).await.unwrap();
    let is_name = command[3] == 3;
    let length = if is_name { near.read_u8().await.unwrap() } else { 4 };
    let mut address = vec![0; length.into()];
    near.read_exact(&mut address).await.unwrap();
    let _port = near.read_u16().await.unwrap();
    near.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).await.unwrap();
    let mut far = TcpStream::connect(upstream.trim_start_matches("http://")).await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
    address
}

#[tokio::test]
async fn all_proxy_may_name_a_socks_proxy() {
    // Under `socks5` the gateway resolves the host itself. 0.0.0.0 is this machine, with no lookup.
    let cases =
        [("socks5", "0.0.0.0", &[0; 4][..]), ("socks5h", REMOTE_HOST, REMOTE_HOST.as_bytes())];
    for (scheme, host, address) in cases {
        let upstream = ScriptedUpstream::always_ok().await;
        let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy_url = format!("{scheme}://{}", proxy.local_addr().unwrap());
        let gateway =
            gateway(&upstream.url.replace("127.0.0.1", host), &[("ALL_PROXY", &proxy_url)]);
        let reply = call(&gateway).spawn();
        assert_eq!(serve_socks(proxy, &upstream.url).await, address);
        reply.await.unwrap().ok();
    }
}

#[tokio::test]
async fn a_signal_lets_streams_finish_and_a_second_cuts_them() {
    for is_patient in [true, false] {
        let (answer, feed) = ScriptedReply::live();
        let upstream = ScriptedUpstream::replying([answer]).await;
        let mut gateway = gateway(&upstream.url, &[]);
        feed.send(events::start(json!({ "input_tokens": 9 })));
        let stream = call(&gateway).streamed().follow().await;

        gateway.signal(Signal::TERM);
        let ready = Call::to(&gateway.status_url).at("/readyz");
        eventually(async || (ready.get().await.status == 503).then_some(())).await;
        if is_patient {
            feed.send(events::end(json!({ "output_tokens": 5 })));
            drop(feed);
        } else {
            gateway.signal(Signal::INT);
        }
        let text = stream.response.text().await;
        assert_eq!(text.is_ok_and(|text| text.contains("message_stop")), is_patient);
        assert!(gateway.exit().await.success());
    }
}
