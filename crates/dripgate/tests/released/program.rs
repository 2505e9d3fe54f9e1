//! The binary under test, with an empty environment and a folder of its own.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use http::Method;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::http::{Reply, request, send};

/// A working directory in which commands run.
pub struct Folder {
    dir: TempDir,
}

/// A running `serve` or `emulate`. It is killed when dropped.
pub struct Server {
    pub url: String,
    pub status_url: String,
    child: Child,
}

impl Folder {
    pub fn empty() -> Folder {
        Folder { dir: TempDir::new().unwrap() }
    }

    pub fn with_config(toml: &str) -> Folder {
        let folder = Folder::empty();
        folder.write("dripgate.toml", toml);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// `DRIPGATE_BIN` names another binary than the one that Cargo built, such as the release.
    pub fn command(&self, arguments: &str) -> Command {
        let binary = env::var_os("DRIPGATE_BIN").unwrap_or(env!("CARGO_BIN_EXE_dripgate").into());
        let mut command = Command::new(binary);
        command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
        command.current_dir(&self.dir).args(arguments.split_whitespace());
        command
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "dripgate {arguments}: {errors}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn run_json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(arguments)).unwrap()
    }

    pub fn start(&self, arguments: &str) -> Server {
        Server::start(self.command(arguments))
    }

    pub fn serve(&self) -> Server {
        self.start("serve --config dripgate.toml")
    }
}

impl Server {
    /// Runs `command` on free ports, and returns once it is ready.
    pub fn start(mut command: Command) -> Server {
        command.args(["--listen", "127.0.0.1:0", "--status-listen", "127.0.0.1:0"]);
        let log = NamedTempFile::new().unwrap();
        command.stdout(Stdio::piped()).stderr(log.reopen().unwrap());
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut next_url = || {
            let Some(Ok(line)) = lines.next() else {
                panic!("the server did not start: {}", fs::read_to_string(&log).unwrap());
            };
            line.split(' ').find(|word| word.starts_with("http")).unwrap().to_owned()
        };
        Server { url: next_url(), status_url: next_url(), child }
    }

    pub fn post(&self, path: &str, key: &str, body: &Value) -> reqwest::RequestBuilder {
        request(Method::POST, &format!("{}{path}", self.url), key).body(body.to_string())
    }

    pub async fn send_message(&self, key: &str, body: &Value) -> Reply {
        send(self.post("/v1/messages", key, body)).await
    }

    /// Reads a route of the Admin API for the organization `acme`, under the key `admin`.
    pub async fn admin(&self, path: &str) -> Value {
        let url = format!("{}/v1/organizations/{path}", self.url);
        let request = request(Method::GET, &url, "admin");
        send(request.header("anthropic-organization-id", "acme")).await.json()
    }

    pub async fn status(&self) -> Value {
        self.read_status_listener("/status").await.json()
    }

    pub async fn read_status_listener(&self, path: &str) -> Reply {
        send(request(Method::GET, &format!("{}{path}", self.status_url), "none")).await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
