//! `dripgate init`: writes a starter configuration.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use dripgate_config::{DEFAULT_PATH, STARTER};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write. One that exists is never overwritten
    #[arg(default_value = DEFAULT_PATH)]
    path: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    write_starter(&args.path)?;
    let path = args.path.display();
    // The file has been written, so a closed standard output is no failure.
    let _ = writeln!(
        io::stdout(),
        "Wrote {path}. Edit it, then:\n\n  dripgate check {path}\n  dripgate serve --config {path}"
    );
    Ok(())
}

fn write_starter(path: &Path) -> anyhow::Result<()> {
    match File::create_new(path).and_then(|mut file| file.write_all(STARTER.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} already exists; move it, or name another file", path.display())
        }
        written => written.with_context(|| format!("cannot write {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use dripgate_config::{Config, Role};

    #[test]
    fn writes_a_valid_file_and_never_overwrites() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(DEFAULT_PATH);
        write_starter(&path).unwrap();
        assert!(Config::load(&path, Role::Gateway).unwrap().warnings.is_empty());

        std::fs::write(&path, "mine").unwrap();
        assert!(write_starter(&path).unwrap_err().to_string().contains("already exists"));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "mine");
    }
}
