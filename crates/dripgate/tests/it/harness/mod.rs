//! Servers to test, and a caller to test them with.

mod answer;
mod call;
mod process;
mod prompt;
mod rig;
mod stream;
mod upkeep;
mod upstream;

use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;

pub use answer::{Answer, JSON, SSE, events};
pub use call::{Call, Reply, client};
pub use process::{Process, command};
pub use rig::{Rig, UPSTREAM_KEY};
pub use upkeep::Admin;
pub use upstream::Upstream;

/// Only a test that has hung gets this far, however busy the machine.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Fails if `work` hangs.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it never happened")
}

/// Looks again and again, until `look` finds something.
pub async fn eventually<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    soon(async {
        loop {
            if let Some(found) = look().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await
}
