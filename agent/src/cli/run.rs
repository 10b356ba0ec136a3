//! `warpwatch run`: starts the collectors, the engine and the servers, and stops them at a signal.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use warpwatch_analysis::Diagnoser;
use warpwatch_engine::{Engine, EngineConfig, ExpectedSource};
use warpwatch_export::TextfileExporter;
use warpwatch_model::text;
use warpwatch_runtime::collector::{Collector, CollectorSpec};
use warpwatch_runtime::supervisor::Supervisor;
use warpwatch_runtime::sys;
use warpwatch_stacks::StackReader;

use crate::collectors::HostCollectors;
use crate::config::{self, Options, RunningConfig};
use crate::engine_handle::EngineHandle;
use crate::engine_loop::EngineLoop;
use crate::event_log::EventLogWriter;
use crate::hang_stacks::{StackCollector, StackKeeper};
use crate::notify;
use crate::otlp_senders::OtlpSenders;
use crate::periodic_diagnosis::PeriodicDiagnosis;
use crate::push::PushLoop;
use crate::reload::Reloader;
use crate::server::sockets::Sockets;
use crate::server::{self, AccessControl, HostReporter, WebConfig, WebConfigReloader};

/// The collectors get this long to stop. Then the agent exits, and the kernel detaches what is left.
const DETACH_LIMIT: Duration = Duration::from_millis(1500);
/// A receiver of logs that is slow or down delays the agent's exit by this much.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
/// A stuck engine or disk delays each step of the last save by this much.
const SAVE_LIMIT: Duration = Duration::from_secs(1);

pub fn run(config: RunningConfig) -> Result<()> {
    sys::keep_heap_small();
    env_logger::Builder::new()
        .filter_level(log::LevelFilter::Debug)
        // aya narrates every relocation, and warns of things that the agent reports better.
        .filter_module("aya", log::LevelFilter::Error)
        .format_target(false)
        .init();
    // Unlike the logger's own filter, this level can be changed by a reload.
    log::set_max_level(config.options.log_level.into());
    config.options.check()?;
    // Classic links take two descriptors for each symbol of each library.
    sys::raise_descriptor_limit();

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(2)
        .build()?;
    let outcome = serve(config, &runtime);
    runtime.shutdown_background();
    // The port is free by now, so a successor need not wait for slow detaching.
    outcome?.stop(DETACH_LIMIT);
    Ok(())
}

/// Returns at SIGTERM or SIGINT, with the supervisor of the collectors, which are still running.
///
/// This is not an async function, because an error drops the collectors. Some of them own a runtime
/// of their own, and dropping one inside async code panics.
fn serve(config: RunningConfig, runtime: &Runtime) -> Result<Arc<Supervisor>> {
    let options = config.options.clone();
    let _in_runtime = runtime.enter();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind(options.listen))
        .with_context(|| format!("cannot listen on {}", options.listen))?;
    let (event_log_writer, event_log) =
        options.event_log.as_deref().map(EventLogWriter::open).transpose()?.unzip();

    let (engine, queues) = EngineHandle::new()?;
    let stack_reader = StackReader::default();
    let HostCollectors { list: mut collectors, probe_reader, tenants, history } =
        HostCollectors::new(&options)?;
    let keeper = Arc::new(StackKeeper::new(stack_reader.clone(), engine.sink.clone()));
    let (stack_collector, stack_trigger) =
        StackCollector::new(keeper.clone(), engine.clone(), options.stacks);
    collectors.push(Box::new(stack_collector));
    if let Some(path) = options.textfile.clone() {
        let exporter = TextfileExporter { path, interval: options.textfile_interval };
        collectors.push(Box::new(PushLoop { exporter, engine: engine.clone() }));
    }
    let OtlpSenders { collectors: senders, traces, logs } =
        OtlpSenders::new(&engine, hostname(&options))?;
    collectors.extend(senders);
    let web_config = options.web_config.as_deref().map(WebConfig::read).transpose()?;
    let access = Arc::new(AccessControl::new(web_config.unwrap_or_default()));
    if let Some(path) = options.web_config.clone() {
        collectors.push(Box::new(WebConfigReloader { path, access: access.clone() }));
    }
    if let Some(writer) = event_log_writer {
        collectors.push(Box::new(writer));
    }
    let (sockets, socket_reporter) =
        Sockets::new(&options.runtime_dir, options.records_dir.as_deref());
    collectors.push(Box::new(socket_reporter));
    collectors.push(Box::new(Reloader {
        hangups: sys::open_hangups()?,
        config,
        tenants: tenants.clone(),
        event_log: event_log.clone(),
    }));

    let reporter = HostReporter::new(
        engine.clone(),
        keeper,
        options.stacks,
        options.serve_stacks,
        &access.config(),
    )?;

    let scheme = if access.config().tls.is_some() { "https" } else { "http" };
    let endpoint = format!("{scheme}://{}/metrics", listener.local_addr()?);
    log::info!("warpwatch {} is serving {endpoint}", env!("CARGO_PKG_VERSION"));
    let (listeners, relay) = server::listeners::HttpListeners::new(listener, &options.also_listen);
    if let Some(relay) = relay {
        collectors.push(Box::new(relay));
    }
    let variables = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    for warning in config::unknown_variables(variables) {
        log::warn!("{warning}");
    }

    let config = engine_config(&options, &collectors);
    let supervisor = Arc::new(Supervisor::start(collectors, &engine.sink)?);
    let state = Engine::new(config, sys::monotonic_now());
    let diagnosis = PeriodicDiagnosis::new(Diagnoser::new(options.stuck_after), stack_trigger);
    EngineLoop::start(state, diagnosis, event_log, probe_reader, queues, supervisor.clone())?;

    let pages = server::PageRenderer::start(engine.clone(), endpoint);
    let records = server::records::RecordsServer::new(
        engine.clone(),
        tenants.clone(),
        options.record_metrics,
    );
    let recent = server::RecentReader::new(history.clone());
    let control = server::control::ControlServer {
        engine: engine.clone(),
        pages: pages.clone(),
        pause: supervisor.pause(),
        tenants,
        traces,
        stack_reader,
        stack_mode: options.stacks,
        reporter: reporter.clone(),
        history: history.clone(),
        recent: recent.clone(),
        recordings_changed: Arc::default(),
    };
    runtime.block_on(async {
        tokio::select! {
            never = notify::report_readiness_and_progress(engine.clone()) => match never {},
            never = server::http_port::serve(listeners, engine.clone(), pages, reporter, recent, access) => match never {},
            never = sockets.serve(control, records) => match never {},
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    log::info!("stopping");
    notify::report_stopping();
    // Running jobs are stored as they are now, and those that have only just ended are sent.
    let job_batch = runtime.block_on(timeout(SAVE_LIMIT, engine.save_jobs_at_stop()));
    let job_batch = job_batch.ok().flatten().unwrap_or_default();
    history.await_batch(job_batch, SAVE_LIMIT);
    history.close(SAVE_LIMIT);
    if let Some(logs) = &logs {
        logs.flush(job_batch, FLUSH_LIMIT);
    }
    Ok(supervisor)
}

fn hostname(options: &Options) -> String {
    let own = || text::label(rustix::system::uname().nodename().to_bytes());
    options.hostname.clone().unwrap_or_else(own)
}

fn engine_config(options: &Options, collectors: &[Box<dyn Collector>]) -> EngineConfig {
    let sources = collectors.iter().flat_map(|collector| {
        let CollectorSpec { sources, delays_readiness, .. } = collector.spec();
        sources.into_iter().map(move |source| ExpectedSource { source, delays_readiness })
    });
    EngineConfig {
        hostname: hostname(options),
        serves_dcgm_names: options.dcgm_names,
        sources: sources.collect(),
        limits: options.engine_limits(),
        scope: options.scope(),
        overhead_budget: options.overhead_budget,
        range_budget: options.range_budget,
    }
}
