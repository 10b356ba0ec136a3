//! Traces the NVIDIA driver's ioctls, through kprobes on its entry functions, or through the system
//! call tracepoints where kprobes are unavailable. Other drivers share NVIDIA's command numbers, so
//! a call is recognised by the device that its descriptor is open on.

use agent_common::event::{Call, Origin, kind};
use agent_common::ioctl::{self, CONTROL_MINOR, IoctlCommand, LAST_GPU_MINOR, NVIDIA_MAJOR};
use agent_common::maps::{Ioctl, ThreadEntry};
use aya_ebpf::EbpfContext as _;
use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::{btf_map, kprobe, kretprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext, RetProbeContext};

use crate::state::{self, Caller};
use crate::sys::{self, Registers, read_kernel, read_user, setting};
use crate::task_maps::THREADS;
use crate::{emit, task};

/// The UVM module's major number, or 0 while it is not loaded. It is in a map because it changes
/// each time that the module loads.
#[btf_map]
static UVM_MAJOR: Array<u32, 1> = Array::new();

const FILE_TYPE: u16 = 0o170_000;
const CHARACTER_DEVICE: u16 = 0o020_000;
const MINOR_BITS: u32 = 20;

#[kprobe]
pub fn ioctl_entry(context: ProbeContext) -> u32 {
    let mut arguments = [0; 8];
    Registers(context.as_ptr()).arguments(&mut arguments);
    begin(arguments[0], arguments[1] as u32, arguments[2])
}

#[kretprobe]
pub fn ioctl_return(context: RetProbeContext) -> u32 {
    end(Registers(context.as_ptr()).return_value() as i32)
}

#[raw_tracepoint(tracepoint = "sys_enter")]
pub fn ioctl_sys_enter(context: RawTracePointContext) -> u32 {
    let (number, [descriptor, command, argument]) = sys::ioctl_convention();
    if context.arg::<u64>(1) != number {
        return 0;
    }
    let register = |offset| read_kernel::<u64>(context.arg::<u64>(0) + offset).unwrap_or(0);
    match open_file(register(descriptor) as u32) {
        Some(file) => begin(file, register(command) as u32, register(argument)),
        None => 0,
    }
}

#[raw_tracepoint(tracepoint = "sys_exit")]
pub fn ioctl_sys_exit(context: RawTracePointContext) -> u32 {
    end(context.arg::<u64>(1) as i32)
}

#[inline(always)]
fn open_file(descriptor: u32) -> Option<u64> {
    let files: u64 = read_kernel(sys::current_task() + setting!(kernel.task_files))?;
    let table: u64 = read_kernel(files + setting!(kernel.files_table))?;
    read_kernel::<u32>(table + setting!(kernel.table_size)).filter(|size| descriptor < *size)?;
    let entries: u64 = read_kernel(table + setting!(kernel.table_entries))?;
    read_kernel(entries + 8 * u64::from(descriptor)).filter(|file| *file != 0)
}

/// Decodes an ioctl's arguments. Returns `None` if the file is not one of the driver's nodes.
#[inline(always)]
fn decode(file: u64, request: u32, mut argument: u64) -> Option<Ioctl> {
    let inode: u64 = read_kernel(file + setting!(kernel.file_inode))?;
    let device: u32 = read_kernel(inode + setting!(kernel.inode_device))?;
    let (major, minor) = (device >> MINOR_BITS, device % (1 << MINOR_BITS));
    let is_uvm = minor == 0 && major != 0 && UVM_MAJOR.get(0) == Some(&major);
    if !is_uvm && (major != NVIDIA_MAJOR || (minor > LAST_GPU_MINOR && minor != CONTROL_MINOR)) {
        return None;
    }
    read_kernel::<u16>(inode + setting!(kernel.inode_mode))
        .filter(|mode| mode & FILE_TYPE == CHARACTER_DEVICE)?;

    let (mut number, mut size) =
        if is_uvm { (request, 0) } else { (request & 0xff, request >> 16 & 0x3fff) };
    if !is_uvm
        && number == ioctl::TRANSFER
        && let Some([inner, address]) = read_user::<[u64; 2]>(argument)
    {
        (number, size, argument) = (inner as u32 & 0xff, (inner >> 32) as u32, address);
    }
    let command = IoctlCommand { minor: (!is_uvm).then_some(minor as u8), number };
    let status_address =
        command.status_offset(size).map_or(0, |offset| argument.wrapping_add(offset));
    Some(Ioctl { time_ns: 0, command: command.to_bits(), status_address })
}

verified_once! {
    fn begin(file: u64, request: u32, argument: u64) -> u32 {
        let Some(call) = decode(file, request, argument) else { return 0 };
        if sys::entry(&THREADS, &sys::root_ids().1).is_none() && task::is_agents_child() {
            return 0;
        }
        let Caller::Known(thread) = state::caller(state::current_thread(), &mut Origin::default()) else { return 0 };
        // The kernel limits the kretprobes in flight and skips the rest. If it skipped the previous
        // ioctl's, report that ioctl without a result.
        if thread.ioctl.time_ns != 0 {
            report(thread, 0, 0, 0);
        }
        thread.ioctl = Ioctl { time_ns: sys::now_ns(), ..call };
        0
    }
}

#[inline(always)]
fn end(returned: i32) -> u32 {
    let thread = sys::entry(&THREADS, &sys::root_ids().1);
    let Some(thread) = thread.filter(|thread| thread.ioctl.time_ns != 0) else { return 0 };
    let duration_ns = sys::now_ns().wrapping_sub(thread.ioctl.time_ns);
    let result = match (returned, thread.ioctl.status_address) {
        (..0, _) => Some(returned),
        (_, 0) => Some(0),
        (_, address) => read_user(address),
    };
    let flags = if result.is_some() { Call::RETURNED } else { Call::RETURNED | Call::INCOMPLETE };
    report(thread, flags, result.unwrap_or(0), duration_ns);
    0
}

#[inline(never)]
fn report(thread: &mut ThreadEntry, flags: u8, result: i32, duration_ns: u64) {
    let call = Call {
        kind: kind::CALL,
        api: ioctl::API,
        flags,
        result,
        origin: thread.origin,
        time_ns: core::mem::take(&mut thread.ioctl.time_ns),
        duration_ns,
        stream: thread.ioctl.command,
        context: thread.contexts[0],
        ..Call::default()
    };
    emit::call(&mut thread.ring_fill, &call);
}
