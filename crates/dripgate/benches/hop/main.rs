//! What the hop costs beside nginx: `cargo bench --bench hop [-- ROW…]`, where a row is `cpu`,
//! `events`, `latency`, `memory` or `scale`. It needs Linux, `nginx` and `wrk`.

mod bodies;
mod load;
mod proxy;
mod upstream;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Runtime;

use load::Load;
use proxy::Proxy;
use upstream::EVENTS;

/// Each figure is the median of this many runs, in which the two proxies take turns.
const ROUNDS: usize = 5;
const MANY: usize = 10_000;

struct Bench {
    runtime: Runtime,
    upstream: SocketAddr,
}

fn main() -> Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let bench = Bench { upstream: runtime.block_on(upstream::start())?, runtime };

    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let rows = [
        ("cpu", Bench::cpu as fn(&Bench) -> Result<()>),
        ("events", Bench::events),
        ("latency", Bench::latency),
        ("memory", Bench::memory),
        ("scale", Bench::scale),
    ];
    for (name, row) in rows {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            row(&bench)?;
        }
    }
    Ok(())
}

impl Bench {
    fn pair(&self) -> Result<[Proxy; 2]> {
        Ok([Proxy::nginx(self.upstream)?, Proxy::dripgate(self.upstream, 10)?])
    }

    fn cpu(&self) -> Result<()> {
        let (proxies, mut costs) = (self.pair()?, Vec::new());
        let bodies = [
            ("1 KB", bodies::chat()),
            ("200 KB", bodies::agent(200_000)?),
            ("2 MB", bodies::agent(2_000_000)?),
        ];
        for (name, body) in bodies {
            let load = Load::new(&body, 64)?;
            let [nginx, ours] = medians(proxies.each_ref(), |proxy| load.cpu_per_request(proxy))?;
            compare(&format!("CPU per request, {name}"), ["nginx", "dripgate"], nginx, ours);
            costs.push(ours);
        }
        compare("CPU per request, dripgate", ["200 KB", "2 MB"], costs[1], costs[2]);
        Ok(())
    }

    fn events(&self) -> Result<()> {
        let (proxies, load) = (self.pair()?, Load::new(&bodies::streamed(), 32)?.asking("stream"));
        let per_event = |proxy| Ok(load.cpu_per_request(proxy)? / EVENTS);
        let [nginx, ours] = medians(proxies.each_ref(), per_event)?;
        compare("CPU per stream event", ["nginx", "dripgate"], nginx, ours);
        Ok(())
    }

    fn latency(&self) -> Result<()> {
        let ([nginx, ours], load) = (self.pair()?, Load::new(&bodies::chat(), 1)?);
        let addresses = [self.upstream, nginx.address, ours.address];
        let [direct, nginx, ours] = medians(addresses, |at| Ok(load.run(at)?.median_latency))?;
        let [nginx, ours] = [nginx, ours].map(|latency| latency.saturating_sub(direct));
        compare("Added latency, p50", ["nginx", "dripgate"], nginx, ours);
        Ok(())
    }

    fn memory(&self) -> Result<()> {
        let [start_up] =
            medians([10], |count| Ok(Proxy::dripgate(self.upstream, count)?.start_up))?;
        let proxy = Proxy::dripgate(self.upstream, 10)?;
        println!("Start-up {start_up:.1?}; idle memory {} MB", proxy.megabytes()?);
        // A stream takes two descriptors here, and two in the gateway.
        let most = getrlimit(Resource::Nofile).current.map_or(MANY, |most| most as usize / 2 - 50);
        for (name, body) in [("1 KB", bodies::streamed()), ("200 KB", bodies::agent(200_000)?)] {
            let (proxy, count) = (Proxy::dripgate(self.upstream, 10)?, MANY.min(most));
            let _open =
                self.runtime.block_on(load::hold(proxy.address, "key-0", &body, count, true))?;
            println!("{count} open streams from requests of {name}: {} MB", proxy.megabytes()?);
        }
        Ok(())
    }

    fn scale(&self) -> Result<()> {
        let proxies = [Proxy::dripgate(self.upstream, 10)?, Proxy::dripgate(self.upstream, MANY)?];
        let loads =
            [10, MANY].map(|count| Load::new(&bodies::chat(), 64).map(|l| l.rotating(count)));
        let [few, many] = loads;
        let cases = [(&proxies[0], &few?), (&proxies[1], &many?)];
        let [few, many] = medians(cases, |(proxy, load)| load.cpu_per_request(proxy))?;
        compare("CPU per request, by workspaces", ["10", "10,000"], few, many);

        let (proxies, load) =
            ([10, MANY].map(|count| self.with_waiters(count)), Load::new(&bodies::chat(), 64)?);
        let [few, many] = proxies;
        let [few, many] = medians([&few?, &many?], |(proxy, _)| load.cpu_per_request(proxy))?;
        compare("CPU per request, by waiters", ["10", "10,000"], few, many);
        Ok(())
    }

    /// One request fills the only slot of a workspace, and `count` more wait for it.
    fn with_waiters(&self, count: usize) -> Result<(Proxy, Vec<tokio::net::TcpStream>)> {
        let (proxy, body) = (Proxy::dripgate(self.upstream, 10)?, bodies::streamed());
        let hold = |count, answered| {
            self.runtime.block_on(load::hold(proxy.address, "narrow", &body, count, answered))
        };
        let mut open = hold(1, true)?;
        open.extend(hold(count, false)?);
        std::thread::sleep(Duration::from_secs(2));
        ensure!(
            open.iter().skip(1).all(|waiter| waiter.try_read(&mut [0]).is_err()),
            "a waiter was answered"
        );
        Ok((proxy, open))
    }
}

/// After one round to warm up.
fn medians<T: Copy, const N: usize>(
    cases: [T; N],
    measure: impl Fn(T) -> Result<Duration>,
) -> Result<[Duration; N]> {
    let mut samples = [(); N].map(|()| Vec::new());
    for _ in 0..=ROUNDS {
        for (&case, samples) in cases.iter().zip(&mut samples) {
            samples.push(measure(case)?);
        }
    }
    Ok(samples.map(|mut samples| *samples[1..].select_nth_unstable(ROUNDS / 2).1))
}

fn compare(what: &str, [first, second]: [&str; 2], base: Duration, other: Duration) {
    let ratio = other.div_duration_f64(base);
    println!("{what}: {first} {base:.1?}, {second} {other:.1?}, ratio {ratio:.2}");
}
