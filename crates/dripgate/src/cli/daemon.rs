//! What the commands that listen have in common: their flags, their log, and their way of stopping.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::FutureExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::stderr::{self, LogArgs};
use crate::server::set_max_body_memory;
use crate::service::{Options, Service, Source};
use crate::supervisor;
use dripgate_config::{Config, LogTarget, parse_address};

/// Requests get this long to finish, which is as long as the API lets an unstreamed reply take.
const LONGEST_DRAIN: Duration = Duration::from_mins(10);

#[derive(Clone, clap::Args)]
pub struct ListenArgs {
    /// The configuration file, which is reloaded when it changes
    #[arg(long, value_name = "PATH")]
    pub config: Option<PathBuf>,
    /// Where to serve the API; port 0 picks a free one [default: 127.0.0.1:8787]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Where to serve the dashboard, metrics and health checks [default: 127.0.0.1:8788]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    status_listen: Option<SocketAddr>,
    #[command(flatten)]
    log: LogArgs,
}

impl ListenArgs {
    fn apply(&self, mut config: Config) -> anyhow::Result<Config> {
        config.listen = self.listen.unwrap_or(config.listen);
        config.status_listen = self.status_listen.unwrap_or(config.status_listen);
        config.refuse_exposure()?;
        Ok(config)
    }

    /// Serves the file, or else `fallback`, until a signal comes. `adjust` applies further flags,
    /// and `describe` says what is served.
    pub fn serve(
        self,
        options: Options,
        fallback: Config,
        adjust: impl Fn(Config) -> anyhow::Result<Config> + Send + Sync + 'static,
        describe: impl FnOnce(&Config) -> String,
    ) -> anyhow::Result<()> {
        let role = options.role;
        let path = self.config.clone();
        // Logging starts first, so that a mistake in the file is reported in its format too.
        stderr::start_logging(self.log)?;
        let prepare = move |config| self.apply(adjust(config)?);
        let (config, source) = match path {
            Some(path) => {
                let mut source = Source::new(path, move |path, running| match running {
                    Some(running) => prepare(running.load_successor(path, role)?),
                    None => prepare(Config::load(path, role)?),
                });
                (source.load_first()?, Some(source))
            }
            None => (prepare(fallback)?, None),
        };
        set_max_body_memory(config.max_body_memory);
        let options = Options { exports_traces: true, ..options };
        run_in_runtime(async {
            for warning in &config.warnings {
                tracing::warn!("{warning}");
            }
            let mut signals = StopSignals::listen()?;
            let description = describe(&config);
            let mut service = Service::start(config, options).await?;
            if let Some(source) = source {
                service.follow(source)?;
            }
            announce(&service, &description);

            tokio::select! {
                () = signals.next() => {
                    tracing::info!("finishing the requests under way; a second signal cuts them off");
                }
                _ = supervisor::failure() => {}
            }
            let longest_drain = service.instance.config().drain_delay + LONGEST_DRAIN;
            // Requests cannot be counted on to finish once a background task has died.
            let end_of_drain = async {
                tokio::select! {
                    () = signals.next() => {}
                    () = tokio::time::sleep(longest_drain) => {}
                    _ = supervisor::failure() => {}
                }
            };
            let stopped = service.stop(end_of_drain).await;
            match supervisor::failure().now_or_never() {
                Some(death) => {
                    if let Err(error) = stopped {
                        tracing::error!("{error:#}");
                    }
                    Err(death)
                }
                None => stopped,
            }
        })
    }
}

fn announce(service: &Service, description: &str) {
    let mut text = format!("listening on {} ({description})\n", service.url);
    if let Some(url) = &service.status_url {
        text += &format!("status on {url}\n");
    }
    // If the request log goes to standard output, nothing else may, so that it can be piped.
    if service.instance.config().request_log == Some(LogTarget::Stdout) {
        stderr::print_notice(&text);
    } else {
        // The warnings of start-up come before the line that says that it is over.
        stderr::flush();
        let _ = io::stdout().write_all(text.as_bytes());
    }
}

/// Runs `work` in a process that is set up to serve, and logs only warnings and errors.
pub fn run<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    stderr::start_logging(LogArgs::QUIET)?;
    run_in_runtime(work)
}

fn run_in_runtime<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // Each open stream takes two descriptors, and the usual soft limit is 1,024.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    // Half of the cores get a worker thread, because one thread serves many times the largest published
    // quota and idle ones cost wake-ups. The other cores are for the ledger and for large bodies.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // tokio reads this variable itself.
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        runtime.worker_threads(threads);
    }
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(async {
        // With SIGXFSZ caught, a write past the limit on file sizes fails as on a full disk, and
        // does not kill the process.
        let _caught = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
        work.await
    });
    runtime.shutdown_background();
    outcome
}

/// The signals that ask a process to stop.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub fn listen() -> io::Result<StopSignals> {
        Ok(StopSignals {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
