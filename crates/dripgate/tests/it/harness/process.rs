//! The real binary, with an empty environment.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const FREE_PORTS: [&str; 4] = ["--listen", "127.0.0.1:0", "--status-listen", "127.0.0.1:0"];

/// It is killed when dropped.
pub struct Process {
    pub url: String,
    pub status_url: String,
    pub child: Child,
    log: PathBuf,
    scratch: TempDir,
}

enum Stderr {
    File,
    UnreadPipe,
}

pub fn command(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dripgate"));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").current_dir(dir);
    command
}

impl Process {
    /// Runs `serve` or `emulate` on free ports, and returns once it is ready.
    pub fn start(args: &[&str]) -> Process {
        Process::start_in(TempDir::new().unwrap(), args, &[], Stderr::File)
    }

    /// Runs `serve` or `emulate` on the configuration `toml`, with these variables.
    pub fn configured(subcommand: &str, toml: &str, env: &[(&str, &str)]) -> Process {
        Process::start_configured(subcommand, toml, env, Stderr::File)
    }

    /// As [`Process::configured`], but its standard error is a pipe that nobody reads.
    pub fn with_unread_stderr(subcommand: &str, toml: &str) -> Process {
        Process::start_configured(subcommand, toml, &[], Stderr::UnreadPipe)
    }

    fn start_configured(
        subcommand: &str,
        toml: &str,
        env: &[(&str, &str)],
        stderr: Stderr,
    ) -> Process {
        let scratch = TempDir::new().unwrap();
        fs::write(scratch.path().join("dripgate.toml"), toml).unwrap();
        Process::start_in(scratch, &[subcommand, "--config", "dripgate.toml"], env, stderr)
    }

    fn start_in(scratch: TempDir, args: &[&str], env: &[(&str, &str)], stderr: Stderr) -> Process {
        let log = scratch.path().join("stderr");
        let mut command = command(scratch.path());
        command.args(args).args(FREE_PORTS).envs(env.iter().copied()).stdout(Stdio::piped());
        match stderr {
            Stderr::File => command.stderr(File::create(&log).unwrap()),
            Stderr::UnreadPipe => command.stderr(Stdio::piped()),
        };
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        let mut url = || {
            let line = lines.next().unwrap_or_else(|| panic!("{:?}", fs::read_to_string(&log)));
            line.split(' ').find(|word| word.starts_with("http")).unwrap().to_owned()
        };
        Process { url: url(), status_url: url(), child, log, scratch }
    }

    /// Its working directory.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        super::eventually(async || self.child.try_wait().unwrap()).await
    }

    /// What it has written to standard error.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Standard error is written in the background, so a line can come after what it reports.
    pub async fn until_logged(&self, words: &str) {
        super::eventually(async || self.log().contains(words).then_some(())).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
