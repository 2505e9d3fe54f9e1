//! The status listener: the dashboard, `/status`, `/metrics` and the health routes.
//!
//! Requests leave their figures in the `intake`. The `monitor` joins those to a survey of the instance,
//! and makes the `report` from which everything else is drawn.

mod access;
mod alerts;
mod budgets;
mod compose;
mod counts;
mod history;
mod intake;
mod members;
mod metrics;
mod monitor;
mod page;
pub mod report;
mod spend_history;
pub mod terminal;
mod traffic;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::{ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

pub use self::intake::Intake;
use self::monitor::Monitor;
pub use self::page::ComparedRow;
use self::report::{Alert, StatusReport};
use crate::instance::Instance;
use crate::server::{Request, Response, reply};

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// The pause after a sample is this many times as long as the sample took, so that watching a very
/// large configuration stays cheap.
const PAUSE_PER_SAMPLE_TIME: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Status {
    instance: Arc<Instance>,
    api_url: String,
    /// Readers take turns, so that many of them cost no more than one thread.
    monitor: Arc<tokio::sync::Mutex<Monitor>>,
    /// Readers of the spend history take turns too, because each one queries the ledger.
    ledger_turn: tokio::sync::Mutex<()>,
    comparison: Mutex<Vec<ComparedRow>>,
    is_draining: AtomicBool,
}

impl Status {
    /// `intake` is one of the instance's observers.
    pub fn new(instance: Arc<Instance>, intake: Arc<Intake>, api_url: String) -> Status {
        let monitor = Arc::new(Monitor::new(instance.clone(), intake).into());
        Status {
            instance,
            api_url,
            monitor,
            ledger_turn: tokio::sync::Mutex::default(),
            comparison: Mutex::default(),
            is_draining: false.into(),
        }
    }

    /// Keeps the history and the alerts current while nobody looks. It never returns.
    pub async fn watch(self: Arc<Status>) {
        loop {
            let mut monitor = self.monitor.clone().lock_owned().await;
            let took = crate::supervisor::blocking(move || {
                let began = Instant::now();
                monitor.sample();
                began.elapsed()
            });
            let pause = took.await * PAUSE_PER_SAMPLE_TIME;
            tokio::time::sleep(pause.clamp(SAMPLE_EVERY, LONGEST_PAUSE)).await;
        }
    }

    pub async fn report(&self) -> Option<StatusReport> {
        self.with_monitor(|mut monitor| monitor.sample()).await
    }

    /// The alerts of the latest sample.
    pub async fn firing_alerts(&self) -> Vec<Alert> {
        self.monitor.lock().await.alerts.firing()
    }

    /// Takes on the alerts that fired when the last run ended.
    pub async fn restore_alerts(&self, alerts: Vec<Alert>) {
        self.monitor.lock().await.alerts.restore(alerts);
    }

    pub fn begin_draining(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    /// Puts the demo's table on the dashboard.
    pub fn show(&self, comparison: Vec<ComparedRow>) {
        *self.comparison.lock() = comparison;
    }

    pub async fn handle(self: Arc<Status>, request: Request) -> Response {
        let (head, _) = request.into_parts();
        let mut response = match head.uri.path() {
            "/readyz" if self.is_draining.load(Ordering::Relaxed) => {
                text(StatusCode::SERVICE_UNAVAILABLE, "draining\n")
            }
            "/healthz" | "/readyz" => text(StatusCode::OK, "ok\n"),
            _ => {
                let refusal = access::refusal(&self.instance.config(), &head.headers);
                match refusal.or_else(|| wrong_method(&head.method)) {
                    Some(refusal) => refusal,
                    None => self.read(&head).await,
                }
            }
        };
        let headers = [
            (CACHE_CONTROL, "no-store"),
            (CONTENT_SECURITY_POLICY, page::SECURITY_POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }

    async fn read(self: Arc<Status>, head: &Parts) -> Response {
        let path = head.uri.path();
        let response = match path {
            "/status" => {
                let draining = self.is_draining.load(Ordering::Relaxed);
                self.with_monitor(move |mut monitor| {
                    reply::json(&StatusReport { draining, ..monitor.sample() })
                })
                .await
            }
            "/dashboard/spend" => {
                let _turn = self.ledger_turn.lock().await;
                let org = parameter(head.uri.query().unwrap_or_default(), "org");
                Some(reply::json(&spend_history::of(&self.instance, &org).await))
            }
            "/metrics" => {
                let accepted = head.headers.get(ACCEPT).and_then(|value| value.to_str().ok());
                let wants_openmetrics =
                    accepted.is_some_and(|types| types.contains("openmetrics-text"));
                self.with_monitor(move |monitor| {
                    content(metrics::render(monitor, wants_openmetrics))
                })
                .await
            }
            "/dashboard/extras" => {
                let status = self.clone();
                self.with_monitor(move |monitor| status.extras(&monitor)).await
            }
            "/dashboard/members" => {
                let status = self.clone();
                let query = head.uri.query().unwrap_or_default().to_owned();
                self.with_monitor(move |_| status.members(&query)).await
            }
            _ => {
                let missing = || text(StatusCode::NOT_FOUND, "not found\n");
                return page::file(path).map_or_else(missing, content);
            }
        };
        response.unwrap_or_else(|| text(StatusCode::INTERNAL_SERVER_ERROR, "no reading\n"))
    }

    fn extras(&self, Monitor { history, .. }: &Monitor) -> Response {
        reply::json(&page::DashboardExtras {
            api_url: &self.api_url,
            history_seconds: history.span(),
            history: &history.shared,
            comparison: self.comparison.lock().clone(),
        })
    }

    fn members(&self, query: &str) -> Response {
        match members::of(&self.instance, &parameter(query, "org"), &parameter(query, "workspace"))
        {
            Some(members) => reply::json(&members),
            None => text(StatusCode::NOT_FOUND, "no such workspace\n"),
        }
    }

    /// Runs `work` on a blocking thread, because with thousands of workspaces it takes too long for a
    /// thread that carries traffic.
    async fn with_monitor<T: Send + 'static>(
        &self,
        work: impl FnOnce(OwnedMutexGuard<Monitor>) -> T + Send + 'static,
    ) -> Option<T> {
        let monitor = self.monitor.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || work(monitor)).await.ok()
    }
}

/// Returns an empty text for a parameter that is missing.
fn parameter(query: &str, name: &str) -> String {
    let found = form_urlencoded::parse(query.as_bytes()).find(|(each, _)| each == name);
    found.map(|(_, value)| value.into_owned()).unwrap_or_default()
}

fn wrong_method(method: &Method) -> Option<Response> {
    if method == Method::GET || method == Method::HEAD {
        return None;
    }
    let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "this listener is read-only\n");
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    Some(response)
}

/// The body of a successful reply.
struct TypedBody {
    content_type: &'static str,
    body: bytes::Bytes,
}

fn content(TypedBody { content_type, body }: TypedBody) -> Response {
    reply::typed(StatusCode::OK, content_type, reply::whole(body))
}

fn text(status: StatusCode, text: &'static str) -> Response {
    reply::typed(status, "text/plain; charset=utf-8", reply::whole(text))
}
