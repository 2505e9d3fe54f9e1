//! `dripgate key`: makes keys for workspaces.

use std::io::{self, Write};

use anyhow::Context;

use dripgate_config::KeyDigest;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a new random key, then the configuration line that admits it
    New,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Command::New = args.command;
    io::stdout().write_all(new_key_and_line().as_bytes()).context("cannot print the key")?;
    // The advice goes to standard error, so that a script reads just the two lines.
    let _ = writeln!(
        io::stderr(),
        "\nGive the key to the caller, and put the `keys` line in its workspace's table.\n\
         The key is stored nowhere, and cannot be recovered from that line."
    );
    Ok(())
}

fn new_key_and_line() -> String {
    let key = format!("sk-dripgate-{}", hex::encode(rand::random::<[u8; 24]>()));
    format!("{key}\nkeys = [\"{}\"]\n", KeyDigest::of(key.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use dripgate_config::{Config, Role};

    #[test]
    fn the_line_admits_the_key() {
        let printed = new_key_and_line();
        let (key, line) = printed.split_once('\n').unwrap();
        let text = format!("[orgs.acme.workspaces.chat]\n{line}");
        let config = Config::parse(&text, "test.toml".as_ref(), Role::Emulator).unwrap();
        assert_eq!(config.orgs[0].workspaces[0].keys, [KeyDigest::of(key.as_bytes())]);
        assert_ne!(printed, new_key_and_line());
    }
}
