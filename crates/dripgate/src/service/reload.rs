//! Puts a changed configuration file in force, or says why the old one stays.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dripgate_config::Config;
use tokio::signal::unix::{SignalKind, signal};

use crate::instance::Instance;
use crate::supervisor;

/// The file is polled, because events miss changes on network file systems and behind symbolic links.
const POLL_EVERY: Duration = Duration::from_millis(250);

/// Where a configuration comes from.
pub struct Source {
    path: PathBuf,
    /// The file's version before it was first read.
    first_version: Option<FileVersion>,
    load: Box<Load>,
}

type Load = dyn Fn(&Path, Option<&Config>) -> anyhow::Result<Config> + Send + Sync;

/// Differs whenever a file has been written or replaced. It leaves out the time of modification,
/// which `cp -p` and `rsync` set as they like.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileVersion {
    inode: u64,
    length: u64,
    changed_seconds: i64,
    changed_nanos: i64,
}

impl Source {
    /// `load` reads the file and lays the command's flags over it. On a reload, it is also given the
    /// configuration that is running.
    pub fn new(
        path: PathBuf,
        load: impl Fn(&Path, Option<&Config>) -> anyhow::Result<Config> + Send + Sync + 'static,
    ) -> Source {
        Source { first_version: FileVersion::of(&path), path, load: Box::new(load) }
    }

    pub fn load_first(&self) -> anyhow::Result<Config> {
        (self.load)(&self.path, None)
    }
}

impl FileVersion {
    /// Returns `None` for a file that is missing.
    fn of(path: &Path) -> Option<FileVersion> {
        let metadata = path.metadata().ok()?;
        Some(FileVersion {
            inode: metadata.ino(),
            length: metadata.len(),
            changed_seconds: metadata.ctime(),
            changed_nanos: metadata.ctime_nsec(),
        })
    }
}

/// Returns the task that reloads. SIGHUP is caught from this call on, and not only once the task runs.
pub(super) fn follow(
    instance: Arc<Instance>,
    source: Source,
) -> std::io::Result<impl Future<Output = ()>> {
    let mut hangups = signal(SignalKind::hangup())?;
    let mut loaded = source.first_version;
    let mut last_seen = source.first_version;
    let source = Arc::new(source);
    Ok(async move {
        loop {
            let is_asked = tokio::time::timeout(POLL_EVERY, hangups.recv()).await.is_ok();
            // A network file system can hang, which must not stop a thread that carries traffic.
            let path = source.path.clone();
            let seen = supervisor::blocking(move || FileVersion::of(&path)).await;
            // A file that is still being written could lack some of its keys or limits.
            let is_settled = seen == last_seen;
            last_seen = seen;
            if is_asked || (is_settled && seen != loaded) {
                loaded = seen;
                let instance = instance.clone();
                let source = source.clone();
                supervisor::blocking(move || reload(&instance, &source, seen)).await;
            }
        }
    })
}

fn reload(instance: &Instance, source: &Source, version: Option<FileVersion>) {
    let running = instance.config();
    let loaded = (source.load)(&source.path, Some(&running));
    // A file that was written while we read it is read again once it has settled.
    if FileVersion::of(&source.path) != version {
        return;
    }
    match loaded.and_then(|config| keep_start_up_settings(config, &running)) {
        Ok(config) => {
            for warning in &config.warnings {
                tracing::warn!("{warning}");
            }
            instance.reload(config);
            tracing::info!("reloaded {}", source.path.display());
        }
        Err(error) => tracing::error!("the old configuration stays: {error:#}"),
    }
}

/// Gives `config` the `running` value of each setting that only a restart can change.
fn keep_start_up_settings(mut config: Config, running: &Config) -> anyhow::Result<Config> {
    fn keep<T: Clone + PartialEq>(key: &str, new: &mut T, running: &T) {
        if new != running {
            tracing::warn!("`{key}` has changed, which takes a restart");
            new.clone_from(running);
        }
    }
    keep("listen", &mut config.listen, &running.listen);
    keep("status_listen", &mut config.status_listen, &running.status_listen);
    keep("tls", &mut config.tls, &running.tls);
    keep("data_dir", &mut config.data_dir, &running.data_dir);
    keep("request_log", &mut config.request_log, &running.request_log);
    keep("shared_state", &mut config.shared_state, &running.shared_state);
    keep("store_timeout", &mut config.store_timeout, &running.store_timeout);
    keep("store_lease", &mut config.store_lease, &running.store_lease);
    config.refuse_exposure()?;
    Ok(config)
}
