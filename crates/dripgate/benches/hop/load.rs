//! Traffic: `wrk` at full speed, or connections that stay open.

use std::cell::Cell;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::proxy::Proxy;

pub const RUN_TIME: Duration = Duration::from_secs(2);

/// The script for `wrk`. Its arguments are the kind of reply, the numbers of keys, of users and of bodies to go
/// through, and the number of requests that earlier runs have sent. Users come in a scattered order. Each round of
/// the bodies puts its own number in the place of their marks, and so makes them a new conversation, under the next key.
const SCRIPT: &str = r#"
local bodies, reply, keys, users, turn = {}
function init(args)
  reply, keys, users, turn = args[1], tonumber(args[2]), tonumber(args[3]), tonumber(args[5])
  for number = 1, tonumber(args[4]) do
    local text, pieces = io.open("body" .. number):read("*a"), {}
    for piece in (text .. "CONVERSATION"):gmatch("(.-)CONVERSATION") do
      table.insert(pieces, piece)
    end
    bodies[number] = { pieces = pieces, first = pieces[1], length = #text }
  end
end
function request()
  turn = turn + 1
  local body = bodies[turn % #bodies + 1]
  local conversation = math.floor(turn / #bodies)
  local user = string.format("dripgate-user: %020d@mail.example.com\r\n", turn * 7919 % math.max(users, 1))
  body.pieces[1] = "POST /v1/messages HTTP/1.1\r\nhost: 127.0.0.1\r\naccept: application/json\r\n"
    .. "content-type: application/json\r\nanthropic-version: 2026-10-21\r\nx-reply: " .. reply
    .. "\r\nx-api-key: key-" .. conversation % keys .. "\r\n" .. (users > 0 and user or "")
    .. "content-length: " .. body.length .. "\r\n\r\n" .. body.first
  return table.concat(body.pieces, string.format("%012d", conversation))
end
function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, failed, latency:percentile(50))
end"#;

pub struct Load {
    dir: TempDir,
    connections: usize,
    reply: &'static str,
    keys: usize,
    users: usize,
    bodies: usize,
    sent: Cell<usize>,
}

pub struct WrkResult {
    pub requests: u32,
    pub median_latency: Duration,
}

impl Load {
    pub fn new(body: &str, connections: usize) -> Result<Load> {
        Load::in_turn(&[body.to_owned()], connections)
    }

    /// Sends each of `bodies` in turn.
    pub fn in_turn(bodies: &[String], connections: usize) -> Result<Load> {
        let dir = TempDir::new()?;
        for (number, body) in (1..).zip(bodies) {
            fs::write(dir.path().join(format!("body{number}")), body)?;
        }
        fs::write(dir.path().join("script"), SCRIPT)?;
        Ok(Load {
            dir,
            connections,
            reply: "whole",
            keys: 1,
            users: 0,
            bodies: bodies.len(),
            sent: Cell::new(0),
        })
    }

    pub fn with_reply(self, reply: &'static str) -> Load {
        Load { reply, ..self }
    }

    /// Makes each request come from the next of `keys` keys.
    pub fn with_keys(self, keys: usize) -> Load {
        Load { keys, ..self }
    }

    /// Makes each request come from the next of `users` users, whose names have 37 bytes.
    pub fn with_users(self, users: usize) -> Load {
        Load { users, ..self }
    }

    /// Runs until at least this many requests have been sent in all.
    pub fn run_until_sent(&self, address: SocketAddr, requests: usize) -> Result<()> {
        while self.sent.get() < requests {
            self.run(address)?;
        }
        Ok(())
    }

    pub fn run(&self, address: SocketAddr) -> Result<WrkResult> {
        let mut wrk = Command::new("wrk");
        wrk.current_dir(self.dir.path()).args([
            "-t1",
            &format!("-d{}s", RUN_TIME.as_secs()),
            "--timeout=10s",
            "-s",
            "script",
        ]);
        wrk.args([format!("-c{}", self.connections), format!("http://{address}"), "--".into()]);
        wrk.arg(self.reply).args(
            [self.keys, self.users, self.bodies, self.sent.get()].map(|count| count.to_string()),
        );
        let output = wrk.output().context("cannot run wrk")?;
        let text = String::from_utf8_lossy(&output.stdout);
        let last = text.lines().last().unwrap_or_default().split_whitespace();
        let figures: Vec<u32> = last.filter_map(|figure| figure.parse().ok()).collect();
        let [requests, failed, micros] = figures[..] else {
            anyhow::bail!("requests failed: {text}")
        };
        ensure!(requests > 0 && failed == 0, "requests failed: {text}");
        self.sent.set(self.sent.get() + requests as usize);
        Ok(WrkResult { requests, median_latency: Duration::from_micros(micros.into()) })
    }

    pub fn cpu_per_request(&self, proxy: &Proxy) -> Result<Duration> {
        let before = proxy.cpu_time()?;
        let requests = self.run(proxy.address)?.requests;
        Ok((proxy.cpu_time()? - before) / requests)
    }
}

/// Sends `count` requests for streams that never end. If they are to be `answered`, it waits
/// until each has begun.
pub async fn open_streams(
    address: SocketAddr,
    key: &str,
    body: &str,
    count: usize,
    answered: bool,
) -> Result<Vec<TcpStream>> {
    let request = format!(
        "POST /v1/messages HTTP/1.1\r\nhost: bench\r\nx-api-key: {key}\r\nx-reply: held\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    );
    let open = async |_| {
        let mut socket = TcpStream::connect(address).await?;
        socket.write_all(request.as_bytes()).await?;
        if answered {
            let mut status = [0; 12];
            socket.read_exact(&mut status).await?;
            ensure!(status.ends_with(b"200"), "{}", String::from_utf8_lossy(&status));
        }
        Ok(socket)
    };
    stream::iter(0..count).map(open).buffer_unordered(32).try_collect().await
}
