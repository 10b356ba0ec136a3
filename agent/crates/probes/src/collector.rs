//! The collector that owns the probes. A pause unloads them all, and they are loaded anew after it.

use std::io;
use std::os::fd::AsFd as _;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use warpwatch_host::Tenants;
use warpwatch_model::messages::Input;
use warpwatch_model::probes::{LinkKind, ProbeState, ReturnProbes};
use warpwatch_model::source::{Source, SourceState, SourceStatus};
use warpwatch_model::steps::RangeCoverage;
use warpwatch_runtime::check::CheckReport;
use warpwatch_runtime::collector::{Collector, CollectorSpec};
use warpwatch_runtime::context::CollectorContext;
use warpwatch_runtime::sys;

use crate::config::ProbeConfig;
use crate::detach::Detachments;
use crate::discovery::Discovery;
use crate::ioctls::IoctlProbes;
use crate::left_calls::LeftCalls;
use crate::libraries::{Libraries, LibraryProbeChange};
use crate::links::Linker;
use crate::plan::SharedPlan;
use crate::ranges::links::RangeLinks;
use crate::reader::ProbeReader;
use crate::ring::RingReader;
use crate::silent_users::SilentUsers;
use crate::startup::{self, LoadedProbes};
use crate::switching::{LinkManager, ManagerParts, SwitchRules};
use crate::targets::Targets;
use crate::{checks, rule_change};

const DISCOVERY: Source = Source::new("discovery");
const STEPS: Source = Source::new("steps");
/// The host's files and kernel modules are checked this often.
const PASS_INTERVAL: Duration = Duration::from_secs(1);
/// This bounds the wake-ups on a host that starts thousands of programs a second.
const SHORTEST_SLEEP: Duration = Duration::from_millis(5);
/// With classic links, one library takes seconds to attach to, and half a minute while another
/// agent's are being removed.
const HEARTBEAT_LIMIT: Duration = Duration::from_secs(60);

pub struct ProbeCollector {
    config: ProbeConfig,
    tenants: Arc<Tenants>,
    plan: Arc<SharedPlan>,
    loaded_rings: SyncSender<RingReader>,
    /// Whether the engine's thread has a ring from this collector.
    is_loaded: bool,
    last_state: Option<ProbeState>,
    /// The probes that the last pause could not remove. Their files must not be attached again yet.
    deferred_detachments: Detachments,
}

impl ProbeCollector {
    /// The reader is for the engine's thread.
    pub fn new(config: ProbeConfig, tenants: Arc<Tenants>) -> io::Result<(Self, ProbeReader)> {
        let plan = Arc::new(SharedPlan::new()?);
        let (loaded_rings, rings) = sync_channel(1);
        let reader = ProbeReader::new(rings, plan.clone());
        let collector = Self {
            config,
            tenants,
            plan,
            loaded_rings,
            is_loaded: false,
            last_state: None,
            deferred_detachments: Detachments::default(),
        };
        Ok((collector, reader))
    }

    fn send_if_changed(&mut self, state: ProbeState, context: &CollectorContext) {
        if self.last_state.as_ref() != Some(&state) {
            self.last_state = Some(state.clone());
            context.send(Input::ProbeState(state));
        }
    }

    fn withdraw_ring(&mut self, context: &CollectorContext) {
        if std::mem::take(&mut self.is_loaded) {
            context.send(Input::ProbesUnloaded);
        }
    }

    /// Returns whether a reload has changed the scope, or whether there is a budget.
    fn take_reloaded_rules(&mut self) -> bool {
        self.plan.rules().is_some_and(|rules| self.config.take_rules(&rules))
    }

    /// `idle_manager` has the parts of the thread that switches links, if that has not been started.
    fn apply_rules(
        &self,
        discovery: &mut Discovery,
        linker: &Mutex<Linker>,
        idle_manager: &mut Option<ManagerParts>,
    ) -> anyhow::Result<()> {
        let mut rules = discovery.libraries.rules;
        if self.config.switches_entries() && !rules.switches_entries {
            // A process that maps a library from now on must be noticed at once.
            discovery.begin_following_mappings();
            discovery.periodic_pass(&|| {});
            sys::lock(linker).allow_handovers()?;
            (rules.switches_entries, rules.uses_sessions) = (true, false);
            self.plan.reset(rules.fixed_returns());
            if let Some(parts) = idle_manager.take() {
                discovery.libraries.manager = Some(start_manager(parts));
            }
        }
        rules.never_shares_entries =
            sys::lock(linker).kind() == LinkKind::Classic && self.config.scope.has_rules();
        Ok(rule_change::apply(&mut discovery.libraries, rules, &self.config.scope)?)
    }

    /// Keeps the probes attached to every wanted library, until a pause or the agent's end.
    fn keep_attached(
        &mut self,
        loaded: LoadedProbes,
        left_calls: &LeftCalls,
        context: &CollectorContext,
    ) {
        let LoadedProbes { linker, policies, mut probe_log, results, costs, limitation } = loaded;
        let links = linker.kind();
        let rules = SwitchRules {
            results,
            uses_sessions: linker.uses_sessions,
            switches_entries: self.config.switches_entries(),
            never_shares_entries: links == LinkKind::Classic && self.config.scope.has_rules(),
        };
        let linker = Arc::new(Mutex::new(linker));
        self.plan.reset(rules.fixed_returns());
        let mut idle_manager = Some(ManagerParts {
            rules,
            scope: self.config.scope.clone(),
            costs,
            linker: linker.clone(),
            policies,
            tenants: self.tenants.clone(),
            plan: self.plan.clone(),
            sink: context.sink().clone(),
        });
        let manager = idle_manager.take_if(|_| rules.switches_anything()).map(start_manager);
        let map_bytes = warpwatch_host::own_bpf_map_bytes();
        let targets = Targets::new(results, self.config.custom_metrics)
            .with_named(self.config.named_nccl.clone(), self.config.named_torch.clone());
        let ranges =
            RangeLinks::new(self.config.scope.clone(), self.tenants.clone(), linker.clone());
        let libraries = Libraries::new(targets, linker.clone(), rules, manager, ranges);
        let mut discovery = Discovery::new(&self.config, libraries);
        discovery.libraries.skipped.extend(self.last_state.iter().flat_map(|last| &last.skipped));
        discovery.libraries.detaching = std::mem::take(&mut self.deferred_detachments);
        let mut ioctls = IoctlProbes::new(self.config.ioctls);
        let mut silent_users = SilentUsers::default();
        let mut link_trouble = None;
        let mut range_coverage = RangeCoverage::default();
        let mut attached_since_boot = None;
        let mut next_pass = Instant::now();
        while context.should_run() {
            let is_pass_due = Instant::now() >= next_pass;
            let progress = || context.report_progress();
            discovery.follow_events(&progress);
            if is_pass_due {
                discovery.periodic_pass(&progress);
            }
            let libcuda_changes = std::mem::take(&mut discovery.libraries.libcuda_changes);
            let nccl_changes = std::mem::take(&mut discovery.libraries.nccl_changes);
            // Skip the first pass: the engine already treats processes older than the probes as
            // partly seen.
            if attached_since_boot.is_some() {
                for LibraryProbeChange { inode, change } in libcuda_changes {
                    context.send(Input::ProbesChanged(warpwatch_host::users_of(inode), change));
                    silent_users = SilentUsers::default();
                }
                for LibraryProbeChange { inode, change } in nccl_changes {
                    context.send(Input::NcclProbesChanged(warpwatch_host::users_of(inode), change));
                }
            }
            let is_plan_due = self.plan.changed.was_woken() || is_pass_due;
            if is_plan_due && self.take_reloaded_rules() {
                #[expect(clippy::expect_used, reason = "the supervisor loads the probes anew")]
                self.apply_rules(&mut discovery, &linker, &mut idle_manager)
                    .expect("links that follow the new scope and budget");
            }
            let ranges = &mut discovery.libraries.ranges;
            if is_plan_due || ranges.has_new_mappers {
                ranges.update(self.plan.ranges());
                let coverage = ranges.coverage();
                if std::mem::replace(&mut range_coverage, coverage) != range_coverage {
                    context.send(Input::RangeCoverage(range_coverage.clone()));
                }
            }
            if is_plan_due {
                if self.plan.has_gpu_work() {
                    ioctls.note_gpu_work();
                }
                ioctls.update(sys::lock(&linker).classic());
                let silent = self.plan.silent_processes();
                let users = silent_users.find_new(silent, &discovery.libraries.attached, &progress);
                if !users.is_empty() {
                    context.send(Input::SilentUsers(users));
                }
            }
            if is_pass_due {
                probe_log.write_to_log();
                left_calls.check();
                link_trouble = discovery.libraries.manager.as_ref().and_then(LinkManager::trouble);
                next_pass = Instant::now() + PASS_INTERVAL;
            }

            let libraries = discovery.libraries.attached.len() as u64;
            let state = ProbeState {
                links,
                results,
                uses_sessions: discovery.libraries.rules.uses_sessions,
                ioctls: ioctls.method(),
                attached_since_boot: *attached_since_boot.get_or_insert_with(sys::since_boot),
                costs,
                map_bytes,
                libraries,
                skipped: discovery.libraries.skipped.clone(),
            };
            self.send_if_changed(state, context);
            let status = match discovery.permanent_failure.clone() {
                Some(why) if libraries == 0 => why,
                Some(why) => SourceStatus { state: SourceState::Degraded, ..why },
                None => {
                    link_trouble.as_ref().or(limitation.as_ref()).cloned().unwrap_or_else(|| {
                        let results = results.name();
                        SourceStatus::healthy(format!(
                            "the probes are loaded (links: {links}, results: {results})"
                        ))
                    })
                }
            };
            context.report(&Source::PROBES, status);
            context.report(&DISCOVERY, discovery.status());
            context.report(&Source::IOCTLS, ioctls.status.clone());
            context.report(&STEPS, discovery.libraries.ranges.status());

            let sleep_began = Instant::now();
            let descriptors = discovery.descriptors().chain([self.plan.changed.as_fd()]);
            context.wait_readable(descriptors, next_pass.saturating_duration_since(sleep_began));
            std::thread::sleep(SHORTEST_SLEEP.saturating_sub(sleep_began.elapsed()));
        }
        context.report_if_paused();
        self.plan.reset(Some(ReturnProbes::NotYet));
        if let Some(manager) = &mut discovery.libraries.manager {
            context.without_heartbeat(|| manager.stop());
        }
        // Removing classic links takes some 30 s for each library, and cannot be hurried. A busy job
        // falls silent in that time, and the engine would call it idle or stuck.
        self.withdraw_ring(context);
        self.deferred_detachments = context.without_heartbeat(|| discovery.libraries.release_all());
    }
}

#[expect(clippy::expect_used, reason = "the supervisor reports it, and tries again")]
fn start_manager(parts: ManagerParts) -> LinkManager {
    LinkManager::start(parts).expect("a thread for switching links")
}

impl Collector for ProbeCollector {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec {
            holds_driver: true,
            heartbeat_limit: HEARTBEAT_LIMIT,
            ..CollectorSpec::new("probes", [Source::PROBES, DISCOVERY, Source::IOCTLS, STEPS])
        }
    }

    fn run(&mut self, context: &CollectorContext) {
        self.take_reloaded_rules();
        let loaded = startup::start(&self.config, &|| context.report_progress());
        sys::release_free_memory();
        match loaded {
            Ok((loaded, ring)) => {
                let left_calls = ring.left_calls.clone();
                // This fails only if the engine has panicked, which /healthz reports.
                let _ = self.loaded_rings.send(ring);
                self.is_loaded = true;
                context.send(Input::ProbesLoaded);
                self.keep_attached(loaded, &left_calls, context);
                self.release(context);
            }
            Err(status) => {
                let off = SourceStatus::disabled("probes_off", "there are no probes to attach");
                context.report(&Source::PROBES, status);
                context.report(&DISCOVERY, off.clone());
                context.report(&STEPS, off.clone());
                context.report(&Source::IOCTLS, off);
                while context.should_run() {
                    context.sleep(Duration::from_secs(3600));
                }
            }
        }
    }

    /// `run` has removed the links already. This withdraws the last state, which is no longer true.
    fn release(&mut self, context: &CollectorContext) -> bool {
        self.plan.reset(Some(ReturnProbes::NotYet));
        let left_behind =
            "the probes on a library stay until a stuck process that uses it recovers";
        context.set_left_behind(
            (self.deferred_detachments.count() > 0).then(|| left_behind.to_owned()),
        );
        self.withdraw_ring(context);
        if let Some(last) = self.last_state.clone() {
            self.send_if_changed(
                ProbeState { libraries: 0, ioctls: None, map_bytes: None, ..last },
                context,
            );
        }
        true
    }

    fn check(&mut self) -> CheckReport {
        checks::run(&self.config)
    }
}
