//! One Valkey or Redis process.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use redis::{Client, FromRedisValue, RedisResult};
use tempfile::TempDir;

pub const PASSWORD: &str = "open-sesame";

/// It is killed when dropped.
pub struct Server {
    pub port: u16,
    pub child: Child,
    dir: TempDir,
    flags: &'static [&'static str],
}

/// Below those that the system hands out, so that no connection takes it while its server is down.
pub fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || {
        let turn = std::process::id() % 100 * 100 + TRIED.fetch_add(1, Ordering::Relaxed);
        20_000 + (turn % 10_000) as u16
    };
    std::iter::repeat_with(next)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

impl Server {
    pub fn start(settings: &str) -> Server {
        Server::start_with(settings, &[])
    }

    pub fn start_with(settings: &str, flags: &'static [&'static str]) -> Server {
        let (dir, port) = (TempDir::new().unwrap(), free_port());
        let common = format!("bind 127.0.0.1\nport {port}\nlogfile log\nrequirepass {PASSWORD}");
        fs::write(dir.path().join("settings"), format!("{common}\nsave ''\n{settings}")).unwrap();
        let mut server = Server { port, child: launch(&dir, flags), dir, flags };
        server.await_ready();
        server
    }

    pub fn url(&self) -> String {
        format!("redis://:{PASSWORD}@127.0.0.1:{}", self.port)
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }

    /// On the same port, and with no data.
    pub fn restart(&mut self) {
        self.child = launch(&self.dir, self.flags);
        self.await_ready();
    }

    pub fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_ask(line).unwrap()
    }

    /// Sets a field of a hash. Unlike [`Server::ask`], it takes a value with spaces.
    #[allow(dead_code, reason = "the tests of the release share this file")]
    pub fn set_field(&self, key: &str, field: &str, value: &str) {
        let mut connection = Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd("HSET").arg(key).arg(field).arg(value).exec(&mut connection).unwrap();
    }

    pub fn try_ask<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        let mut command = redis::Cmd::new();
        command.arg(line.split(' ').collect::<Vec<_>>());
        command.query(&mut Client::open(self.url())?.get_connection()?)
    }

    /// The number after `name` in a section of `INFO`.
    pub fn figure(&self, section: &str, name: &str) -> u64 {
        let info: String = self.ask(&format!("INFO {section}"));
        let (_, rest) = info.split_once(name).unwrap_or_else(|| panic!("no {name} in {info}"));
        rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
    }

    fn await_ready(&mut self) {
        while self.try_ask::<String>("PING").is_err() {
            let log = || fs::read_to_string(self.dir.path().join("log"));
            assert!(self.child.try_wait().unwrap().is_none(), "the store has stopped: {:?}", log());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

fn launch(dir: &TempDir, flags: &[&str]) -> Child {
    let launch = |program| {
        let mut command = Command::new(program);
        command.current_dir(dir).arg("./settings").args(flags).stdin(Stdio::null()).spawn()
    };
    let child = launch("valkey-server").or_else(|_| launch("redis-server"));
    child.expect("these tests need valkey-server or redis-server on the PATH")
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
