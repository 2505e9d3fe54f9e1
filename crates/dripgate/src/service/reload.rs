//! Puts a changed configuration file in force, or says why the old one stays.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::instance::Instance;
use dripgate_config::Config;

/// Watching for events misses changes on network file systems and behind symbolic links.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Where a configuration comes from.
pub struct Source {
    path: PathBuf,
    /// The file's stamp before it was first read.
    stamp: Stamp,
    load: Arc<Load>,
}

type Load = dyn Fn(&Path) -> anyhow::Result<Config> + Send + Sync;
/// Not the time of modification, which `cp -p` and `rsync` set as they like.
type Stamp = Option<(u64, u64, i64, i64)>;

impl Source {
    /// `load` reads the file and lays the command's flags over it.
    pub fn new(
        path: PathBuf,
        load: impl Fn(&Path) -> anyhow::Result<Config> + Send + Sync + 'static,
    ) -> Source {
        Source { stamp: stamp(&path), path, load: Arc::new(load) }
    }

    pub fn load(&self) -> anyhow::Result<Config> {
        (self.load)(&self.path)
    }
}

fn stamp(path: &Path) -> Stamp {
    let metadata = path.metadata().ok()?;
    Some((metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}

pub(super) fn follow(
    instance: Arc<Instance>,
    source: Source,
) -> std::io::Result<impl Future<Output = ()>> {
    let mut hangups = signal(SignalKind::hangup())?;
    let (mut loaded, mut last_seen, source) = (source.stamp, source.stamp, Arc::new(source));
    Ok(async move {
        loop {
            let is_asked = tokio::time::timeout(LOOK_EVERY, hangups.recv()).await.is_ok();
            let seen = stamp(&source.path);
            // A file that is still being written could lack its keys, and so admit anyone.
            let is_settled = std::mem::replace(&mut last_seen, seen) == seen;
            if is_asked || (is_settled && seen != loaded) {
                loaded = seen;
                let (instance, source) = (instance.clone(), source.clone());
                let _ = tokio::task::spawn_blocking(move || reload(&instance, &source, seen)).await;
            }
        }
    })
}

fn reload(instance: &Instance, source: &Source, seen: Stamp) {
    let (running, loaded) = (instance.config(), source.load());
    // It was written to while we read it, and is read again once that has settled.
    if stamp(&source.path) != seen {
        return;
    }
    match loaded.and_then(|config| within_reach(config, &running)) {
        Ok(config) => {
            config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            instance.reload(config);
            tracing::info!("reloaded {}", source.path.display());
        }
        Err(error) => tracing::error!("the old configuration stays: {error:#}"),
    }
}

/// `config`, with what only a restart can change left as it is `running`.
fn within_reach(mut config: Config, running: &Config) -> anyhow::Result<Config> {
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
