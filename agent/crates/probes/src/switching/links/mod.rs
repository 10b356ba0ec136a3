//! One pass over all switched links: who needs which, and attaching and removing them.

mod reports;
mod samplers;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use warpwatch_host::{STUCK_AFTER, Tenants};
use warpwatch_model::cuda::NCCL;
use warpwatch_model::probes::ProbeCosts;
use warpwatch_model::process::ProcfsId;
use warpwatch_model::sampling::{Sampled, SamplingPlan};
use warpwatch_model::scope::{Coverage, CoverageReport, TraceScope};
use warpwatch_model::source::SourceStatus;
use warpwatch_runtime::sink::Sink;

use super::layout::SwitchRules;
use super::library::{ChangeRefused, SwitchedLibrary, UserNeeds};
use super::remover::Remover;
use super::sampler::Sampler;
use super::shared_file::{LibraryId, SharedFile};
use super::users::{MAX_LINKED, ProcessList, READ_INTERVAL, libraries_of};
use crate::function::TracedFunction;
use crate::links::{Link, Linker};
use crate::plan::LinkPlan;
use crate::policy_maps::PolicyMaps;
use crate::targets::is_driver;

/// With this many links waiting to be removed, no further process gets any. That takes some 70
/// processes with classic links that all end within minutes.
const MAX_REMOVAL_BACKLOG: usize = 16_384;
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

pub struct LinkTools {
    pub costs: ProbeCosts,
    pub linker: Arc<Mutex<Linker>>,
    pub policies: Arc<Mutex<PolicyMaps>>,
    pub remover: Remover,
    pub sink: Sink,
}

struct RunningSampler {
    plan: SamplingPlan,
    libraries: Vec<LibraryId>,
    /// The cost of a trap, as the sampler was told it.
    entry_cost: Duration,
    sampler: Sampler,
}

pub struct SwitchedLinks {
    rules: SwitchRules,
    scope: TraceScope,
    tenants: Arc<Tenants>,
    tools: LinkTools,
    libraries: Vec<SwitchedLibrary>,
    libraries_added: u64,
    users: ProcessList,
    samplers: BTreeMap<ProcfsId, RunningSampler>,
    reported: CoverageReport,
    /// Whether the next pass is the first to switch entry probes that every process has had so far.
    is_first_switch: bool,
    /// Since when every pass has failed to change some library's links.
    refused_since: Option<Instant>,
    pub trouble: Option<SourceStatus>,
}

impl SwitchedLinks {
    pub fn new(
        rules: SwitchRules,
        scope: TraceScope,
        tenants: Arc<Tenants>,
        tools: LinkTools,
    ) -> Self {
        Self {
            rules,
            scope,
            tenants,
            tools,
            libraries: Vec::new(),
            libraries_added: 0,
            users: ProcessList::default(),
            samplers: BTreeMap::new(),
            reported: CoverageReport::default(),
            is_first_switch: false,
            refused_since: None,
            trouble: None,
        }
    }

    pub fn has_scope(&self) -> bool {
        self.scope.has_rules()
    }

    pub fn set_rules(&mut self, rules: SwitchRules, scope: TraceScope) {
        self.is_first_switch = rules.switches_entries && !self.rules.switches_entries;
        (self.rules, self.scope) = (rules, scope);
        self.libraries.iter_mut().for_each(|library| library.set_rules(rules));
    }

    pub fn adopt(&mut self, id: LibraryId, links: Vec<Link>) {
        if let Some(library) = self.libraries.iter_mut().find(|library| library.id == id) {
            library.adopt(links);
        }
    }

    /// When the next pass is due, unless the plan changes or a process maps a library.
    pub fn time_to_next_pass(&self) -> Duration {
        if self.refused_since.is_some() {
            return RETRY_INTERVAL;
        }
        let is_at_rest = self.users.0.is_empty() && !self.has_unshared_probes();
        if is_at_rest { Duration::MAX } else { READ_INTERVAL }
    }

    fn has_unshared_probes(&self) -> bool {
        self.libraries.iter().any(SwitchedLibrary::has_unshared_probes)
    }

    pub fn add_library(
        &mut self,
        file: File,
        inode: u64,
        functions: &[TracedFunction],
    ) -> LibraryId {
        self.libraries_added += 1;
        let (id, file) = (LibraryId(self.libraries_added), SharedFile::new(file));
        self.libraries.push(SwitchedLibrary::new(id, inode, file, functions.to_vec(), self.rules));
        self.users.forget_searches();
        id
    }

    pub fn stop_samplers(&mut self) {
        self.samplers.clear();
    }

    pub fn remove_library(&mut self, id: LibraryId) -> Option<(Vec<Link>, Arc<SharedFile>)> {
        self.samplers.retain(|_, running| !running.libraries.contains(&id));
        self.users.0.values_mut().for_each(|user| user.libraries.retain(|used| *used != id));
        let index = self.libraries.iter().position(|library| library.id == id)?;
        Some(self.libraries.remove(index).into_links())
    }

    /// Returns whether every library has the links that the plan asks for.
    pub fn update(&mut self, mappers: BTreeSet<u32>, plan: &LinkPlan) -> bool {
        self.trouble = None;
        self.update_users(mappers, plan);
        if std::mem::take(&mut self.is_first_switch) {
            for user in self.users.0.values_mut() {
                (user.coverage, user.has_new_program) = (Some(Coverage::Whole), false);
                user.linked_nccl.clone_from(&user.libraries);
            }
        }
        self.retire_dead_links();
        let needs: Vec<_> =
            self.libraries.iter().map(|library| self.needs_of(library.id)).collect();

        // Each step is safe only after the one before: the new links take over from the old, the
        // probes stop awaiting the old ones' results, and only then do those go.
        let mut has_all_links = true;
        for (index, needs) in needs.iter().enumerate() {
            has_all_links &= self.attach_missing(index, needs, plan.wants_returns);
        }
        if has_all_links {
            self.refused_since = None;
            self.update_samplers();
        } else if self.refused_since.get_or_insert_with(Instant::now).elapsed() < STUCK_AFTER {
            // A healthy job holds its mmap lock for a while when it pins memory.
            self.trouble = None;
        }
        self.write_policies();
        for (library, needs) in self.libraries.iter_mut().zip(&needs) {
            library.remove_retired(needs, &self.tools.remover);
        }
        self.report_own_nccl_links();
        self.update_coverage();
        has_all_links
    }

    fn update_users(&mut self, mappers: BTreeSet<u32>, plan: &LinkPlan) {
        let is_kept =
            |sampling: &SamplingPlan| !plan.wants_returns || sampling.sampled != Sampled::Results;
        let sampled: BTreeMap<_, _> =
            plan.sampled.iter().copied().filter(|(_, sampling)| is_kept(sampling)).collect();
        // While every probe is shared and has to stay so, it does not matter who the users are.
        if !self.rules.switches_entries && sampled.is_empty() && !self.has_unshared_probes() {
            self.users.0.clear();
            return;
        }
        for info in
            mappers.iter().filter_map(|pid| warpwatch_host::read_process(*pid, &self.tenants))
        {
            self.users.add_mapper(&info, &self.scope);
        }
        self.users.set_gpu_processes(&plan.gpu_processes);
        self.users.read(&self.tenants, &self.scope);
        let all: Vec<_> = self.libraries.iter().map(|library| library.id).collect();
        let files: Vec<_> =
            self.libraries.iter().map(|one| (one.id, one.inode, &one.file.file)).collect();
        let has_name = |path: &[u8]| is_driver(path) || NCCL.has_path(path);
        self.users.find_libraries(&all, |pid| libraries_of(pid, &files, has_name));
        for (id, user) in &mut self.users.0 {
            user.exemption.sampling =
                sampled.get(id).copied().filter(|_| !user.exemption.is_excluded);
        }

        let had_room: BTreeSet<_> =
            self.users.0.iter().filter(|(_, user)| user.has_room).map(|(id, _)| *id).collect();
        let mut without_room = self.users.share_out_room();
        if self.tools.remover.backlog() >= MAX_REMOVAL_BACKLOG {
            let new = self.users.0.iter_mut().filter(|(id, _)| !had_room.contains(id));
            without_room += new
                .filter_map(|(_, user)| std::mem::take(&mut user.has_room).then_some(()))
                .count();
        }
        // A process without links has no windows either, so sampling would only hide its calls.
        for user in self.users.0.values_mut().filter(|user| !user.has_room) {
            user.exemption.sampling.take_if(|plan| plan.sampled != Sampled::Results);
        }
        if without_room > 0 && (self.has_unshared_probes() || self.rules.never_shares_entries) {
            let lack = if self.rules.switches_entries { "launches" } else { "launches' results" };
            let detail = format!(
                "only {MAX_LINKED} processes can be probed individually, so the {lack} of the \
                 others are not seen"
            );
            self.trouble = Some(SourceStatus::degraded("process_limit", detail));
        }
    }

    /// A link follows its process's first thread, which an exec from any other thread ends.
    fn retire_dead_links(&mut self) {
        let has_own_links = self.has_unshared_probes() || self.rules.never_shares_entries;
        for (id, user) in &mut self.users.0 {
            if std::mem::take(&mut user.has_new_program) && has_own_links && user.has_room {
                self.libraries.iter_mut().for_each(|library| library.retire_links_of(id.pid));
                self.samplers.remove(id);
                user.coverage = None;
                user.linked_nccl.clear();
            }
        }
    }

    fn needs_of(&self, library: LibraryId) -> Vec<UserNeeds> {
        let users = self.users.0.iter().filter(|(_, user)| user.libraries.contains(&library));
        users
            .map(|(id, user)| UserNeeds {
                pid: id.pid,
                exemption: user.exemption,
                has_room: user.has_room,
            })
            .collect()
    }

    fn attach_missing(&mut self, index: usize, needs: &[UserNeeds], is_profiling: bool) -> bool {
        let library = &mut self.libraries[index];
        let pids = needs.iter().map(|user| user.pid.cast_signed());
        library.file.set_users(pids.filter(|pid| *pid != 0).collect());
        match library.attach_missing(needs, is_profiling, &self.tools.linker) {
            Ok(failed) => {
                for (_, user) in self.users.0.iter_mut().filter(|(id, _)| failed.contains(&id.pid))
                {
                    user.failed_at = Some(Instant::now());
                    user.has_room = false;
                }
                return true;
            }
            Err(ChangeRefused::UserStuck) => {
                let detail = "a process that uses libcuda is stuck holding its mmap lock, so the \
                              probes cannot be changed for any process";
                self.trouble = Some(
                    SourceStatus::degraded("process_stuck", detail)
                        .waiting_for("it to recover or end"),
                );
            }
            Err(ChangeRefused::Failed(error)) => {
                let detail = format!("cannot attach to libcuda's frequent calls: {error:#}");
                self.trouble = Some(SourceStatus::degraded("attach_failed", detail));
            }
        }
        false
    }
}
