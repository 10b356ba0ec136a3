//! Tries the probes on a throw-away child before any workload meets them.
//!
//! From Linux 6.11 the x86-64 return trampoline makes a system call of its own. Until seccomp
//! learned to let it pass, that killed every sandboxed process with a return probe on it. The
//! child here allows itself no system call but exit, and then calls a probed function.

use std::collections::BTreeMap;
use std::fs::File;
use std::hint::black_box;
use std::io::{Read as _, Write as _};
use std::num::NonZeroU32;
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use agent_common::cookie::{ABSENT, Cookie, shape};
use agent_common::event::Event;
use anyhow::{Context as _, Result, bail, ensure};
use rustix::process::DumpableBehavior;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::drain::Drain;
use super::links::{AttachPoint, Linker};
use crate::{host, sys};

pub const CANARY_COMMAND: &str = "canary";
const OWN_EXECUTABLE: &str = "/proc/self/exe";
const CALLS: usize = 100;
const ANSWER: i32 = 42;
const TIME_LIMIT: Duration = Duration::from_secs(5);

pub enum Verdict {
    Harmless,
    /// With how the child ended.
    Harmful(String),
}

#[inline(never)]
extern "C" fn probed_function() -> i32 {
    black_box(ANSWER)
}

pub fn serve_as_canary() -> Result<()> {
    // The agent writes once the probes are on.
    std::io::stdin().read_exact(&mut [0])?;
    // Dying is an answer here, and deserves no core dump.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let allowed = BTreeMap::from([(libc::SYS_exit_group, Vec::new())]);
    let machine = std::env::consts::ARCH.try_into()?;
    let filter =
        SeccompFilter::new(allowed, SeccompAction::KillProcess, SeccompAction::Allow, machine)?;
    let filter = BpfProgram::try_from(filter)?;
    seccompiler::apply_filter(&filter)?;
    let function = black_box(probed_function as extern "C" fn() -> i32);
    let unharmed = (0..CALLS).all(|_| function() == ANSWER);
    sys::exit_at_once(if unharmed { 0 } else { 1 })
}

/// An error means that the probes cannot be attached this way, or do not fire.
pub fn try_probes(linker: &mut Linker, drain: &mut Drain, with_returns: bool) -> Result<Verdict> {
    let mut child = Command::new(OWN_EXECUTABLE)
        .arg0("warpwatch")
        .arg(CANARY_COMMAND)
        .stdin(Stdio::piped())
        .spawn()
        .context("cannot start the process that probes are tried on")?;
    let ended = attach_and_run(linker, &mut child, with_returns);
    let _ = child.kill();
    let _ = child.wait();

    let mut seen = 0;
    let expected = with_returns.then_some(ANSWER);
    drain.for_each_record(|record| {
        let event = Event::decode(record);
        seen += usize::from(matches!(event, Some(Event::Call(call)) if call.outcome() == expected));
    });
    match ended? {
        status if status.success() => {
            ensure!(seen == CALLS, "the probes saw {seen} of {CALLS} calls of a test process");
            Ok(Verdict::Harmless)
        }
        status if with_returns => Ok(Verdict::Harmful(status.to_string())),
        status => bail!("a test process did not survive the probes ({status})"),
    }
}

fn attach_and_run(
    linker: &mut Linker,
    child: &mut Child,
    with_returns: bool,
) -> Result<ExitStatus> {
    let flags = if with_returns { Cookie::AWAITS_RETURN } else { 0 };
    let point = AttachPoint {
        file_offset: host::own_file_offset(probed_function as *const () as u64)?,
        cookie: Cookie {
            api: u8::MAX,
            shape: shape::HANDLE,
            direction: 0,
            flags,
            stream: ABSENT,
            operands: [ABSENT; 3],
        },
    };
    let links =
        linker.attach(&File::open(OWN_EXECUTABLE)?, &[point], NonZeroU32::new(child.id()))?;
    child.stdin.take().context("no pipe to the test process")?.write_all(b"\n")?;

    let deadline = Instant::now() + TIME_LIMIT;
    while child.try_wait()?.is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
    let _ = child.kill();
    // Detaching is slow, and nothing needs to wait for it.
    std::thread::spawn(move || drop(links));
    Ok(child.wait()?)
}
