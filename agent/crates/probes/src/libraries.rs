//! Attaches probes to library files and releases them. A file is attached once, however many paths
//! lead to it.

use std::collections::BTreeMap;
use std::fs::File;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt as _;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lru::LruCache;
use strum::VariantArray as _;
use warpwatch_model::cuda::Api;
use warpwatch_model::probes::{ProbeChange, SkipReason};
use warpwatch_model::source::SourceStatus;
use warpwatch_model::text;
use warpwatch_runtime::sys;

use crate::detach::Detachments;
use crate::explain::explain;
use crate::function::TracedFunction;
use crate::library::{AttachedLibrary, KeepAttached};
use crate::library_file::LeasedFile;
use crate::links::{AttachPoint, Linker, Links};
use crate::ranges::links::RangeLinks;
use crate::raw;
use crate::same_file::{FileVersion, is_same_file};
use crate::shim;
use crate::stuck_users::StuckProcesses;
use crate::switching::{self, LibraryId, LinkManager, SwitchRules};
use crate::targets::{self, Targets};
use crate::user_share;

/// Discovery attaches to at most this many copies of libcuda, such as those in containers, and to as
/// many other files. The host's own libcuda and the paths in the configuration do not count.
/// One user can have half of them.
const MAX_DISCOVERED: usize = 128;
const MAX_REFUSALS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// The reasons in the status of a file that is not traced.
pub mod reason {
    pub const LIMIT_REACHED: &str = "library_limit";
    pub const UNUSABLE: &str = "library_unusable";
    /// The obstacle is a passing one, so the file is tried again soon.
    pub const BUSY: &str = "library_busy";
}

/// Why a file could not be traced. It is kept so that the file is not parsed again each second.
struct Refusal {
    at: Instant,
    status: SourceStatus,
}

/// A library has got or lost its probes, so some calls of its users were not seen.
pub struct LibraryProbeChange {
    pub inode: u64,
    pub change: ProbeChange,
}

pub struct Libraries {
    pub targets: Targets,
    pub attached: Vec<AttachedLibrary>,
    pub detaching: Detachments,
    refusals: LruCache<FileVersion, Refusal>,
    /// How many times a file was refused, for each reason.
    pub skipped: BTreeMap<SkipReason, u64>,
    /// The changes that the engine has not been sent yet.
    pub libcuda_changes: Vec<LibraryProbeChange>,
    pub nccl_changes: Vec<LibraryProbeChange>,
    linker: Arc<Mutex<Linker>>,
    pub rules: SwitchRules,
    /// This is there only if some links are switched.
    pub manager: Option<LinkManager>,
    pub ranges: RangeLinks,
}

impl Libraries {
    pub fn new(
        targets: Targets,
        linker: Arc<Mutex<Linker>>,
        rules: SwitchRules,
        manager: Option<LinkManager>,
        ranges: RangeLinks,
    ) -> Self {
        Self {
            targets,
            attached: Vec::new(),
            detaching: Detachments::default(),
            refusals: LruCache::sparse(MAX_REFUSALS),
            skipped: SkipReason::VARIANTS.iter().map(|reason| (*reason, 0)).collect(),
            libcuda_changes: Vec::new(),
            nccl_changes: Vec::new(),
            linker,
            rules,
            manager,
            ranges,
        }
    }

    /// The file's index in [`Self::attached`].
    pub fn find(&self, file: &File) -> Option<usize> {
        self.attached.iter().position(|known| is_same_file(&known.leased.file, file))
    }

    /// Whether this user may have another discovered file of the kind that `path` names.
    fn has_room_for(&self, uid: Option<u32>, path: &[u8]) -> bool {
        let same_kind = self.attached.iter().filter(|other| {
            other.keep_attached == KeepAttached::WhileUsed
                && targets::is_driver(&other.path) == targets::is_driver(path)
        });
        user_share::has_room(uid, same_kind.map(|other| other.first_mapper_uid), MAX_DISCOVERED)
    }

    /// Attaches to a file, unless that is done already. A file that no process led to has no
    /// `mapper_uid`.
    pub fn trace(
        &mut self,
        file: File,
        path: &[u8],
        keep_attached: KeepAttached,
        mapper_uid: Option<u32>,
    ) -> Result<&mut AttachedLibrary, SourceStatus> {
        let is_discovered = keep_attached == KeepAttached::WhileUsed;
        if let Some(index) = self.find(&file) {
            if !is_discovered {
                self.attached[index].keep_attached = keep_attached;
            }
            return Ok(&mut self.attached[index]);
        }
        let name = text::label(path);
        let cannot = |reason, cause: &str| {
            SourceStatus::failed(reason, format!("cannot trace {name}: {cause}"))
        };
        let version =
            FileVersion::of(&file).ok_or_else(|| cannot(reason::UNUSABLE, "it cannot be read"))?;
        let is_over_share = is_discovered && !self.has_room_for(mapper_uid, path);
        // A file that was over one user's share may be within another's.
        if let Some(refusal) = self.refusals.get(&version)
            && refusal.at.elapsed() < RETRY_AFTER
            && (is_over_share || refusal.status.reason != reason::LIMIT_REACHED)
        {
            return Err(refusal.status.clone());
        }
        // Old and new probes on one file would count each call twice.
        if self.detaching.contains(&file) {
            return Err(cannot(reason::BUSY, "its last probes are still being removed"));
        }
        let is_driver = targets::is_driver;
        // Otherwise a tenant could make copies faster than classic links can be removed.
        if is_discovered && !self.detaching.has_room_for(mapper_uid) {
            return Err(cannot(
                reason::BUSY,
                "the probes of too many other libraries are still being removed",
            ));
        }
        if is_over_share {
            return Err(self.refuse(
                version,
                SkipReason::LibraryLimit,
                cannot(reason::LIMIT_REACHED, "the limit on traced libraries has been reached"),
            ));
        }

        let leased =
            LeasedFile::new(file).ok_or_else(|| cannot(reason::BUSY, "it is open for writing"))?;
        let functions = if is_discovered && is_driver(path) && shim::is_shim(&leased.file, path) {
            Err(anyhow::anyhow!("it forwards its calls to the driver, where they are counted"))
        } else {
            self.targets.functions(&leased.file, path)
        };
        let functions = functions.map_err(|error| {
            self.refuse(
                version,
                SkipReason::LibraryUnusable,
                cannot(reason::UNUSABLE, &format!("{error:#}")),
            )
        })?;
        let began = sys::monotonic_now();
        let attached = self.attach(&leased.file, version.inode, &functions).and_then(|attached| {
            let sites = self.targets.range_sites(&leased.file, path);
            let ranges = sites.map(|sites| {
                let id = self.ranges.add_library(&leased.file, version.inode, path, sites.clone());
                id.map(|id| (id, sites))
            });
            Ok((attached, ranges.transpose()?))
        });
        let ((links, switched), ranges) = attached.map_err(|error| {
            let why = explain(&error.context(format!("cannot trace {name}")));
            self.refuse(version, SkipReason::AttachFailed, why)
        })?;
        // A configured path counts as libcuda whatever its name, unless it is named as another library.
        let is_driver = is_driver(path)
            || (!is_discovered
                && self
                    .targets
                    .other_named_paths()
                    .all(|other| other.as_os_str().as_bytes() != path));
        if is_driver {
            let change = ProbeChange { at: began, has_probes_now: true };
            self.libcuda_changes.push(LibraryProbeChange { inode: version.inode, change });
        }
        if functions.iter().any(TracedFunction::is_nccl_call) {
            // A collective could be missed until the last probe was on.
            let change = ProbeChange { at: sys::monotonic_now(), has_probes_now: true };
            self.nccl_changes.push(LibraryProbeChange { inode: version.inode, change });
        }
        let range_functions = ranges.as_ref().map_or(0, |(_, sites)| sites.points.len());
        log::info!("tracing {} functions in {name}", functions.len() + range_functions);
        Ok(self.attached.push_mut(AttachedLibrary {
            leased,
            version,
            path: path.to_vec(),
            functions,
            links,
            switched,
            ranges,
            keep_attached,
            first_mapper_uid: mapper_uid,
            is_driver,
            users: Vec::new(),
            used_at: Instant::now(),
        }))
    }

    fn attach(
        &self,
        file: &File,
        inode: u64,
        functions: &[TracedFunction],
    ) -> anyhow::Result<(Links, Option<LibraryId>)> {
        // The switched probes come first, because a fixed entry probe may await one of them.
        let has_hot_calls = functions.iter().any(TracedFunction::is_on_hot_path);
        let manager = self.manager.as_ref().filter(|_| has_hot_calls);
        let switched = manager.map(|manager| manager.add_library(file, inode, functions));
        let switched = switched.transpose()?;
        let fixed = switching::fixed_points(functions, self.rules);
        // A reload may replace the links on the calls. One on a custom metric must never be replaced.
        let (calls, custom): (Vec<_>, Vec<_>) =
            fixed.iter().partition(|point| Api::get(point.cookie.api).is_some());
        let attach = |points: &[AttachPoint]| sys::lock(&self.linker).attach(file, points, None, 0);
        let links = attach(&calls).and_then(|mut links| {
            links.0.append(&mut attach(&custom)?.0);
            Ok(links)
        });
        if links.is_err()
            && let Some((manager, id)) = manager.zip(switched)
        {
            manager.remove_library(id)();
        }
        Ok((links?, switched))
    }

    fn refuse(
        &mut self,
        version: FileVersion,
        reason: SkipReason,
        why: SourceStatus,
    ) -> SourceStatus {
        *self.skipped.entry(reason).or_default() += 1;
        if self.refusals.put(version, Refusal { at: Instant::now(), status: why.clone() }).is_none()
        {
            log::warn!("{}", why.message());
        }
        why
    }

    /// Releases the libraries that are being written to, and returns whether there were any.
    pub fn release_changing(&mut self) -> bool {
        let (mut drivers, mut with_nccl) = (Vec::new(), Vec::new());
        let released_any = self.release("it is being written to", |library, targets| {
            let is_changing = library.is_changing(targets);
            if is_changing && library.is_driver {
                drivers.push(library.version.inode);
            }
            if is_changing && library.has_nccl() {
                with_nccl.push(library.version.inode);
            }
            is_changing
        });
        let change = ProbeChange { at: sys::monotonic_now(), has_probes_now: false };
        let lost_probes = |inode| LibraryProbeChange { inode, change };
        self.libcuda_changes.extend(drivers.into_iter().map(lost_probes));
        self.nccl_changes.extend(with_nccl.into_iter().map(lost_probes));
        released_any
    }

    /// Releases the libraries that are due, logging `why`, and returns whether there were any.
    pub fn release(
        &mut self,
        why: &str,
        mut is_due: impl FnMut(&mut AttachedLibrary, &Targets) -> bool,
    ) -> bool {
        self.detaching.forget_finished();
        let due: Vec<_> =
            self.attached.extract_if(.., |library| is_due(library, &self.targets)).collect();
        if due.is_empty() {
            return false;
        }
        let stuck = StuckProcesses::find(due.iter().chain(&self.attached));
        for library in due {
            log::info!("releasing {}: {why}", text::label(&library.path));
            let stuck_users = stuck.possible_users_of(&library);
            let AttachedLibrary { leased, links, switched, ranges, first_mapper_uid, .. } = library;
            let remove_ranges = ranges.map(|(id, _)| self.ranges.remove_library(id));
            let switched = self.manager.as_ref().zip(switched);
            let remove_switched = switched.map(|(manager, id)| manager.remove_library(id));
            let file = Arc::new(leased.file);
            self.detaching.start(file.clone(), first_mapper_uid, stuck_users, move || {
                drop(links);
                if let Some(remove_switched) = remove_switched {
                    remove_switched();
                }
                if let Some(remove_ranges) = remove_ranges {
                    remove_ranges();
                }
                raw::give_up_lease(&file);
            });
        }
        self.refusals.retain(|_, refusal| refusal.status.reason != reason::LIMIT_REACHED);
        true
    }

    /// Detaches from all at once, so that the waits for the kernel overlap. Returns the detachments
    /// that stuck processes hold up.
    pub fn release_all(mut self) -> Detachments {
        self.release("the agent is stopping or pausing", |_, _| true);
        self.detaching.join_all_but_deferred();
        self.detaching
    }
}
