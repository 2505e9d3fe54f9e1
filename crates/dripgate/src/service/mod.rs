//! A running gateway or emulator: its parts, its listeners and the tasks that keep it current.

mod embedded_emulator;
mod reload;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use dripgate_wire::protocol;
use http::Method;
use tokio::task::JoinSet;

use self::embedded_emulator::EmbeddedEmulator;
pub use self::reload::Source;
use crate::admin;
use crate::clock::Clock;
use crate::emulator::Emulator;
use crate::fleet::{self, Membership};
use crate::gateway::Gateway;
use crate::instance::Instance;
use crate::objects::Objects;
use crate::record::Observer;
use crate::request_log::RequestLog;
use crate::server::{Listener, Request, Response, Server, reply};
use crate::status::{Intake, Status};
use crate::supervisor::supervised;
use crate::telemetry::Tracer;
use crate::transport::Transport;
use crate::webhooks::{Notifier, RunningNotifier};
use dripgate_config::{Config, Role};

pub struct Options {
    pub role: Role,
    pub clock: Clock,
    /// The seed of the emulator's made-up answers.
    pub seed: u64,
    pub observers: Vec<Arc<dyn Observer>>,
    /// Whether to open the status listener.
    pub with_status: bool,
    /// Whether a gateway heeds the `OTEL_*` variables.
    pub exports_traces: bool,
}

impl Options {
    pub fn new(role: Role) -> Options {
        Options {
            role,
            clock: Clock::system(),
            seed: 0,
            observers: Vec::new(),
            with_status: true,
            exports_traces: false,
        }
    }
}

pub struct Service {
    pub instance: Arc<Instance>,
    pub url: String,
    pub status_url: Option<String>,
    pub status: Arc<Status>,
    request_log: Option<Arc<RequestLog>>,
    objects: Arc<Objects>,
    membership: Option<Membership>,
    notifier: Option<RunningNotifier>,
    tracer: Option<Tracer>,
    api_server: Server,
    status_server: Option<Server>,
    /// These tasks run until the service stops.
    tasks: JoinSet<()>,
}

enum Api {
    Gateway(Gateway),
    Emulator(Box<Emulator>),
}

impl Api {
    async fn handle(self: Arc<Api>, instance: Arc<Instance>, mut request: Request) -> Response {
        use_usual_path(&mut request);
        match &*self {
            _ if only_opens_connection(&request) => Response::new(reply::whole("")),
            _ if admin::takes(&instance, &request) => {
                Box::pin(admin::handle(&instance, request)).await
            }
            Api::Gateway(gateway) => gateway.handle(request).await,
            Api::Emulator(emulator) => Box::pin(emulator.handle(request)).await,
        }
    }
}

/// Claude Code sends these requests to open a connection early. They need no key, and are not logged.
fn only_opens_connection(request: &Request) -> bool {
    request.method() == Method::HEAD && matches!(request.uri().path(), "/" | "/api/hello")
}

/// Mends the path of a client whose base URL has one `/v1` too few or too many.
fn use_usual_path(request: &mut Request) {
    let Some(mut target) = protocol::usual_path(request.method(), request.uri().path()) else {
        return;
    };
    if let Some(query) = request.uri().query() {
        target = format!("{target}?{query}");
    }
    if let Ok(uri) = target.parse() {
        *request.uri_mut() = uri;
    }
}

impl Service {
    pub async fn start(config: Config, options: Options) -> anyhow::Result<Service> {
        let Options { role, clock, seed, mut observers, with_status, exports_traces } = options;
        crate::credentials::verify(&config).await?;
        let listener = Listener::bind(config.listen, config.tls.as_ref())?;
        let status_listener = if with_status { Some(bind_status(&config)?) } else { None };
        let request_log = config.request_log.clone().map(RequestLog::open).transpose()?;
        if let Some(log) = &request_log {
            observers.push(log.clone());
        }
        let intake = Arc::new(Intake::default());
        if with_status {
            observers.push(intake.clone());
        }

        fleet::restore_ledger(&config, role, clock.now()).await?;
        let instance = Instance::open(config, role, clock, observers)?;
        let objects = Objects::open(instance.clone()).await?;
        let membership = Membership::join(&objects).await?;
        let status = Arc::new(Status::new(instance.clone(), intake, listener.url()));
        let mut tasks = JoinSet::new();
        let is_gateway = role == Role::Gateway;
        let tracer = if exports_traces && is_gateway { Tracer::from_environment() } else { None };
        let api = Arc::new(match role {
            Role::Gateway => {
                let transport = Transport::with_emulator(EmbeddedEmulator::default());
                let gateway = Gateway::new(objects.clone(), transport, tracer.clone());
                tasks.spawn(supervised("batch follower", gateway.follow_batches()));
                tasks.spawn(supervised("object storing", objects.clone().keep_storing()));
                Api::Gateway(gateway)
            }
            Role::Emulator => Api::Emulator(Emulator::new(instance.clone(), seed).into()),
        });
        let timer = instance.clone();
        tasks.spawn(supervised("timer", async move { timer.pacer.run_timer().await }));
        let saver = instance.clone();
        tasks.spawn(supervised("saver", async move { saver.keep_saving().await }));
        admin::upstream::learn_limits(instance.clone(), &mut tasks).await;
        let mut notifier = None;
        if with_status {
            if is_gateway {
                let fleet = membership.as_ref().map(Membership::shared_alerts);
                notifier = Notifier::start(instance.clone(), status.clone(), fleet).await;
            }
            tasks.spawn(supervised("monitor", status.clone().watch()));
        }

        let pages = status.clone();
        let api_instance = instance.clone();
        Ok(Service {
            url: listener.url(),
            status_url: status_listener.as_ref().map(Listener::url),
            api_server: listener
                .serve(move |request| api.clone().handle(api_instance.clone(), request)),
            status_server: status_listener
                .map(|listener| listener.serve(move |request| pages.clone().handle(request))),
            instance,
            status,
            request_log,
            objects,
            membership,
            notifier,
            tracer,
            tasks,
        })
    }

    /// Reloads the configuration on SIGHUP and whenever its file changes.
    pub fn follow(&mut self, source: Source) -> anyhow::Result<()> {
        self.tasks.spawn(supervised("reload", reload::follow(self.instance.clone(), source)?));
        Ok(())
    }

    /// Lets the requests under way finish, unless `deadline` ends first, and saves everything.
    /// Fails if some usage could not be saved.
    pub async fn stop(mut self, deadline: impl Future<Output = ()>) -> anyhow::Result<()> {
        self.status.begin_draining();
        let mut deadline = pin!(deadline);
        // A load balancer goes on sending requests until it has noticed that `/readyz` fails.
        let delay = self.instance.config().drain_delay;
        if !delay.is_zero() && tokio::time::timeout(delay, &mut deadline).await.is_ok() {
            self.api_server.drain(async {}).await;
        } else {
            self.api_server.drain(deadline).await;
        }
        if let Some(server) = self.status_server {
            server.drain(async {}).await;
        }
        if let Some(notifier) = self.notifier {
            notifier.stop().await;
        }
        self.tasks.shutdown().await;
        self.objects.close().await;
        let saved = self.instance.close().await;
        if let Some(membership) = self.membership {
            membership.leave().await;
        }
        if let Some(log) = self.request_log {
            log.flush().await;
        }
        if let Some(tracer) = self.tracer {
            tracer.stop().await;
        }
        saved
    }
}

/// A gateway and an emulator often run side by side, so the default port gives way to a free one.
fn bind_status(config: &Config) -> anyhow::Result<Listener> {
    Listener::bind(config.status_listen, None).or_else(|error| {
        if config.status_listen != dripgate_config::STATUS_LISTEN {
            return Err(error);
        }
        let listener = Listener::bind(SocketAddr::new(config.status_listen.ip(), 0), None)?;
        tracing::warn!("{error:#}; the status pages are on {} instead", listener.address());
        Ok(listener)
    })
}
