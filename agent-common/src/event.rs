//! The records that travel through the ring buffer.

use bytemuck::{Pod, Zeroable};

use crate::communicator::CommunicationArgs;
pub use crate::origin::Origin;
use crate::range::RangeMark;

/// The first byte of every record.
pub mod kind {
    pub const CALL: u8 = 1;
    /// A thread is about to report its first call.
    pub const START: u8 = 2;
    pub const EXEC: u8 = 3;
    pub const EXIT: u8 = 4;
    /// A traced process has a new child, which is the event's origin.
    pub const FORK: u8 = 5;
    /// A call, followed by a name that ends at a NUL.
    pub const NAMED: u8 = 6;
    /// A lifecycle record followed by the process's cgroup paths. It comes just before the exit.
    pub const CGROUPS: u8 = 7;
    /// A watched process has a new child, which is the event's origin and is watched too.
    pub const WATCHED_FORK: u8 = 8;
    pub const WATCHED_EXIT: u8 = 9;
    /// A copy of a [buffer of calls](crate::slots), which the ring's reader turns into their events.
    pub const BUFFER: u8 = 10;
    /// One of PyTorch's [ranges](crate::range) begins or ends.
    pub const RANGE: u8 = 11;
}

/// Where a memory copy goes from and to.
pub mod direction {
    pub const UNKNOWN: u8 = 0;
    pub const HOST_TO_DEVICE: u8 = 1;
    pub const DEVICE_TO_HOST: u8 = 2;
    pub const DEVICE_TO_DEVICE: u8 = 3;
    pub const HOST_TO_HOST: u8 = 4;
    pub const PEER: u8 = 5;
    pub const COUNT: usize = 6;
}

/// `CU_STREAM_PER_THREAD`.
pub const STREAM_PER_THREAD: u64 = 2;

/// A process name as the kernel holds it: any bytes, up to the first NUL.
pub type Comm = [u8; 16];

/// One call into the driver.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Call {
    pub kind: u8,
    pub api: u8,
    pub flags: u8,
    pub direction: u8,
    /// The `CUresult`, if [`Call::RETURNED`] is set.
    pub result: i32,
    pub origin: Origin,
    /// When the call was entered, on the monotonic clock. A call that [`crate::sampler::ResultSampler`] skips
    /// reuses an earlier reading, which is up to one kernel tick old.
    pub time_ns: u64,
    /// Host-side time from entry to return, if [`Call::RETURNED`] is set.
    pub duration_ns: u64,
    pub stream: u64,
    /// The thread's current context, or 0 if the probes have not seen it set.
    pub context: u64,
    /// [`LaunchArgs`], [`CopyArgs`], [`CommunicationArgs`] or the operands, as the call's shape decides.
    pub args: [u64; 5],
}

impl Call {
    /// The return probe saw the call end.
    pub const RETURNED: u8 = 1;
    /// Some arguments could not be read: a copy's size, or a launch's geometry.
    pub const INCOMPLETE: u8 = 2;
    /// See [`crate::cookie::Cookie::STATEFUL`].
    pub const STATEFUL: u8 = crate::cookie::Cookie::STATEFUL;
    /// `args` has a grid and a block.
    pub const GEOMETRY: u8 = 8;
    /// See [`crate::cookie::Cookie::STEPPED`].
    pub const STEPPED: u8 = crate::cookie::Cookie::STEPPED;

    /// The quantity that is summed over calls: a launch's threads, a copy's bytes, or an integer
    /// argument.
    #[inline(always)]
    pub fn amount(&self) -> u64 {
        if self.flags & Self::GEOMETRY == 0 {
            return self.args[0];
        }
        let LaunchArgs { grid, block, .. } = self.launch();
        grid.iter().chain(block).fold(1, |product, size| product.wrapping_mul(u64::from(*size)))
    }

    /// The result, if the call was seen to return.
    #[inline(always)]
    pub fn outcome(&self) -> Option<i32> {
        (self.flags & Self::RETURNED != 0).then_some(self.result)
    }

    #[inline(always)]
    pub fn launch(&self) -> &LaunchArgs {
        bytemuck::cast_ref(&self.args)
    }

    #[inline(always)]
    pub fn launch_mut(&mut self) -> &mut LaunchArgs {
        bytemuck::cast_mut(&mut self.args)
    }

    #[inline(always)]
    pub fn copy(&self) -> &CopyArgs {
        bytemuck::cast_ref(&self.args)
    }

    #[inline(always)]
    pub fn copy_mut(&mut self) -> &mut CopyArgs {
        bytemuck::cast_mut(&mut self.args)
    }

    #[inline(always)]
    pub fn communication(&self) -> &CommunicationArgs {
        bytemuck::cast_ref(&self.args)
    }

    #[inline(always)]
    pub fn communication_mut(&mut self) -> &mut CommunicationArgs {
        bytemuck::cast_mut(&mut self.args)
    }
}

/// The view of [`Call::args`] for a kernel or graph launch.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct LaunchArgs {
    /// The function, kernel or graph.
    pub handle: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub reserved: u32,
}

/// The view of [`Call::args`] for a memory copy.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CopyArgs {
    pub bytes: u64,
    /// The two addresses are 0 unless the call takes them as plain arguments.
    pub destination: u64,
    pub source: u64,
    pub reserved: [u64; 2],
}

/// A traced process started a thread or a child, replaced its program or ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Lifecycle {
    pub kind: u8,
    pub reserved: [u8; 7],
    pub origin: Origin,
    /// The parent is set only in a fork event. At an exit these bytes are [`Self::exit_details`].
    pub parent: Origin,
    pub time_ns: u64,
    pub comm: Comm,
}

impl Lifecycle {
    /// This has a meaning in an exit event, and in the event with the cgroups just before it.
    #[inline(always)]
    pub fn exit_details(&self) -> &ExitDetails {
        bytemuck::cast_ref(&self.parent)
    }

    #[inline(always)]
    pub fn exit_details_mut(&mut self) -> &mut ExitDetails {
        bytemuck::cast_mut(&mut self.parent)
    }
}

/// How a process ended, and whose it was then. With all bytes 0, nothing is known.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ExitDetails {
    pub flags: u32,
    /// The status as `waitpid` gives it, if [`Self::HAS_STATUS`] is set.
    pub wait_status: u32,
    /// The real user id, if [`Self::HAS_UID`] is set.
    pub uid: u32,
    /// 0 if the group is not known, or is outside the agent's pid namespace.
    pub process_group: u32,
}

impl ExitDetails {
    pub const HAS_STATUS: u32 = 1;
    pub const HAS_UID: u32 = 2;

    pub fn known_wait_status(&self) -> Option<u32> {
        (self.flags & Self::HAS_STATUS != 0).then_some(self.wait_status)
    }

    pub fn known_uid(&self) -> Option<u32> {
        (self.flags & Self::HAS_UID != 0).then_some(self.uid)
    }

    pub fn known_process_group(&self) -> Option<u32> {
        (self.process_group != 0).then_some(self.process_group)
    }
}

/// A decoded record. It borrows from the ring, because copying each record would cost the agent
/// more than counting it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Call(&'a Call),
    Named(&'a Call, &'a [u8]),
    /// The name is empty at a range's end.
    Range(&'a RangeMark, &'a [u8]),
    Start(&'a Lifecycle),
    Fork(&'a Lifecycle),
    Exec(&'a Lifecycle),
    Exit(&'a Lifecycle),
    WatchedFork(&'a Lifecycle),
    WatchedExit(&'a Lifecycle),
    /// The bytes hold one path for each cgroup hierarchy: its names from the innermost outwards,
    /// and then an empty name. Each name ends at a NUL.
    Cgroups(&'a Lifecycle, &'a [u8]),
}

impl<'a> Event<'a> {
    /// Reads one ring record; `None` if its kind or size is not one of ours.
    #[inline]
    pub fn decode(record: &'a [u8]) -> Option<Self> {
        let lifecycle = || bytemuck::try_from_bytes(record).ok();
        match *record.first()? {
            kind::CALL => bytemuck::try_from_bytes(record).ok().map(Self::Call),
            kind::NAMED => {
                let (call, name) = record.split_at_checked(size_of::<Call>())?;
                Some(Self::Named(
                    bytemuck::try_from_bytes(call).ok()?,
                    name.split(|byte| *byte == 0).next()?,
                ))
            }
            kind::RANGE => {
                let (mark, name) = record.split_at_checked(size_of::<RangeMark>())?;
                let name = name.split(|byte| *byte == 0).next()?;
                Some(Self::Range(bytemuck::try_from_bytes(mark).ok()?, name))
            }
            kind::CGROUPS => {
                let (about, names) = record.split_at_checked(size_of::<Lifecycle>())?;
                Some(Self::Cgroups(bytemuck::try_from_bytes(about).ok()?, names))
            }
            kind::FORK => lifecycle().map(Self::Fork),
            kind::START => lifecycle().map(Self::Start),
            kind::EXEC => lifecycle().map(Self::Exec),
            kind::EXIT => lifecycle().map(Self::Exit),
            kind::WATCHED_FORK => lifecycle().map(Self::WatchedFork),
            kind::WATCHED_EXIT => lifecycle().map(Self::WatchedExit),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_decodes_only_with_its_own_kind_and_size() {
        let call = Call { kind: kind::CALL, api: 7, stream: 9, ..Call::default() };
        let bytes = bytemuck::bytes_of(&call);
        assert_eq!(Event::decode(bytes), Some(Event::Call(&call)));
        assert_eq!(Event::decode(&bytes[..bytes.len() - 1]), None);
        assert_eq!(Event::decode(&[]), None);

        let mislabelled = Call { kind: kind::EXIT, ..call };
        assert_eq!(Event::decode(bytemuck::bytes_of(&mislabelled)), None);
    }

    #[test]
    fn a_result_is_unknown_until_the_call_returns() {
        assert_eq!(Call::default().outcome(), None);
        assert_eq!(Call { flags: Call::RETURNED, ..Call::default() }.outcome(), Some(0));
    }
}
