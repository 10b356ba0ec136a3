//! Names the kernels whose lookups the probes did not see, as in a job that is older than the agent.
//! A collector reads each such handle once from the process's memory. It also reads handles whose
//! lookups were seen, and the first wrong name ends the use of that driver's handles for that user.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use warpwatch_model::cuda::short_kernel_name;
use warpwatch_model::handle_names::{
    DriverFile, FoundNames, HandleAnswer, HandleMismatch, HandleRequest,
};
use warpwatch_model::losses::Loss;
use warpwatch_model::messages::Output;
use warpwatch_model::process::ProcessId;

use super::interner::KernelNames;
use super::kernel_handles::KernelHandles;
use super::tables::TableAccess;

/// A large model launches some hundreds of kernels.
const MAX_HANDLES: usize = 8192;
const HANDLES_PER_REQUEST: usize = 256;
/// This many of a process's lookups are compared with what their handles lead to.
const MAX_CHECKS: usize = 1024;
/// A request is made again after this long if it was lost, or if its read was abandoned.
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Linux maps nothing below this address.
const LOWEST_ADDRESS: u64 = 0x10000;

enum ReadState {
    Wanted,
    Named(Arc<KernelNames>),
    Nameless,
}

struct OpenRequest {
    asked_at: Duration,
    handles: Vec<u64>,
    /// The answer is used only after the ring has been read, since that may hold an unload which
    /// came before the read.
    found: Option<FoundNames>,
}

#[derive(Default)]
pub struct HandleReads {
    /// A process chooses its handles, so this map keeps the standard hash, which has a secret key.
    launched: HashMap<u64, ReadState>,
    /// The handles to ask for: launched ones, and those that check the method.
    unread: VecDeque<u64>,
    checks: usize,
    request: Option<OpenRequest>,
    /// Whether the last request failed. Launches then do not wait for their names.
    is_stalled: bool,
    driver: Option<Vec<DriverFile>>,
    is_distrusted: bool,
    /// Whether one of this process's own handles has led to a wrong name.
    has_mismatch: bool,
    /// The table's count of additions, and this process's user, when it last looked its driver up.
    last_compared: Option<(u64, u32)>,
}

impl HandleReads {
    pub fn name(&self, handle: u64) -> Option<&KernelNames> {
        match self.launched.get(&handle)? {
            ReadState::Named(names) => Some(names),
            ReadState::Wanted | ReadState::Nameless => None,
        }
    }

    pub fn entries(&self) -> usize {
        self.launched.len()
    }

    pub fn share_of_name_bytes(&self) -> usize {
        let bytes = |state: &ReadState| match state {
            ReadState::Named(names) => names.share_of_bytes(),
            ReadState::Wanted | ReadState::Nameless => 0,
        };
        self.launched.values().map(bytes).sum()
    }

    /// Whether a handle is still to be read, and an answer can be expected soon.
    pub fn is_reading(&self) -> bool {
        !self.is_stalled && (self.request.is_some() || !self.unread.is_empty())
    }

    pub fn is_name_coming(&self, handle: u64) -> bool {
        !self.is_stalled && matches!(self.launched.get(&handle), Some(ReadState::Wanted))
    }

    /// Takes a launched handle that has no name, and returns whether it may get one soon.
    #[inline(never)]
    pub fn want_name(&mut self, handle: u64, tables: &mut TableAccess) -> bool {
        if self.is_distrusted || handle < LOWEST_ADDRESS {
            return false;
        }
        if let Some(state) = self.launched.get(&handle) {
            return matches!(state, ReadState::Wanted) && !self.is_stalled;
        }
        // Lookups take handles out of the table and not out of the queue, so both have the limit.
        if self.launched.len().max(self.unread.len()) >= MAX_HANDLES {
            tables.losses.add(Loss::DriverTableFull, 1);
            return false;
        }
        if !tables.try_reserve(self.entries()) {
            return false;
        }
        self.launched.insert(handle, ReadState::Wanted);
        self.unread.push_back(handle);
        !self.is_stalled
    }

    /// The driver has given the handle out, so what was read from it before may be another kernel's.
    pub fn note_lookup(&mut self, handle: u64) {
        self.launched.remove(&handle);
        if self.checks < MAX_CHECKS && !self.is_distrusted && handle >= LOWEST_ADDRESS {
            self.checks += 1;
            self.unread.push_back(handle);
        }
    }

    /// Kernels have been unloaded, and which of these handles went with them is not known.
    pub fn forget(&mut self) {
        self.launched = HashMap::new();
        self.unread = VecDeque::new();
        // The request stays open, so that a process cannot fill the queue by unloading.
        if let Some(request) = &mut self.request {
            request.handles.clear();
        }
    }

    pub fn take_answer(&mut self, answer: HandleAnswer) {
        if let Some(request) = &mut self.request
            && request.asked_at == answer.asked_at
        {
            self.is_stalled = answer.found.is_none();
            request.found = answer.found;
        }
    }

    /// Uses the answer that has come, and makes the next request.
    pub fn advance(
        &mut self,
        process: ProcessId,
        looked_up: &KernelHandles,
        now: Duration,
        tables: &mut TableAccess,
        outputs: &mut Vec<Output>,
    ) {
        let is_over = |request: &mut OpenRequest| {
            request.found.is_some() || now.saturating_sub(request.asked_at) >= RETRY_AFTER
        };
        if let Some(OpenRequest { handles, found, .. }) = self.request.take_if(is_over) {
            self.is_stalled = found.is_none();
            let FoundNames { driver, names } = found.unwrap_or_default();
            if self.driver.is_none() && names.iter().any(Option::is_some) {
                self.driver = Some(driver);
            }
            self.update_distrust(tables);
            self.unread.extend(handles.iter().skip(names.len()));
            for (handle, name) in handles.into_iter().zip(names) {
                let mismatch = self.use_name(process, handle, name, looked_up, tables);
                outputs.extend(mismatch.map(Output::HandleMismatch));
            }
        }
        self.update_distrust(tables);
        if self.is_distrusted {
            self.forget();
        }
        if self.request.is_none() && !self.unread.is_empty() {
            let count = self.unread.len().min(HANDLES_PER_REQUEST);
            let handles: Vec<_> = self.unread.drain(..count).collect();
            self.request =
                Some(OpenRequest { asked_at: now, handles: handles.clone(), found: None });
            let wants_driver = self.driver.is_none();
            let request = HandleRequest { process, asked_at: now, handles, wants_driver };
            outputs.push(Output::ReadHandles(request));
        }
    }

    /// A handle that leads to no name proves nothing, since no label comes of it.
    fn use_name(
        &mut self,
        process: ProcessId,
        handle: u64,
        name: Option<String>,
        looked_up: &KernelHandles,
        tables: &mut TableAccess,
    ) -> Option<HandleMismatch> {
        if self.is_distrusted {
            return None;
        }
        let own_kernels = self.entries();
        if let Some(state @ ReadState::Wanted) = self.launched.get_mut(&handle) {
            let names = name.and_then(|name| tables.names.kernel(name.as_bytes(), own_kernels));
            *state = names.map_or(ReadState::Nameless, ReadState::Named);
            return None;
        }
        let (expected, name) = (looked_up.get(handle)?, name?);
        let agrees = match &expected.full {
            Some(full) => **full == name,
            None => *expected.short.text == short_kernel_name(name.as_bytes()),
        };
        if agrees {
            return None;
        }
        self.is_distrusted = true;
        self.has_mismatch = true;
        let driver = self.driver.clone().unwrap_or_default();
        if !tables.distrusted.insert(tables.user, &driver) {
            return None;
        }
        tables.losses.add(Loss::HandleNameMismatch, 1);
        let (looked_up, read) =
            (expected.short.text.to_string(), short_kernel_name(name.as_bytes()));
        Some(HandleMismatch { pid: process.pid, driver, looked_up, read })
    }

    /// A process whose user is not known yet may be anyone's, so until then it shares no mismatch
    /// with others, in either direction.
    fn update_distrust(&mut self, tables: &mut TableAccess) {
        let (Some(driver), Some(user)) = (&self.driver, tables.user) else { return };
        let current = (tables.distrusted.additions, user);
        let last = self.last_compared.replace(current);
        if self.has_mismatch && last.is_none() {
            tables.distrusted.insert(Some(user), driver);
        }
        if last != Some(current) {
            self.is_distrusted |= tables.distrusted.contains(Some(user), driver);
        }
    }
}
