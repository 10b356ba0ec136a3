//! A thread that waits in the driver can be unwound as if there were no agent.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use sim::{Agent, Caller, Outside, Process};

use crate::rig::{Rig, await_at_least, await_sums, isolated, run};

const BLOCKED: &str = "gpu_process_blocked_seconds";
/// The agent has to see a call in flight for this long before its thread is disturbed.
const SECONDS_IN_FLIGHT: f64 = 0.05;
/// The driver's callers in sim/c/waiter.cc.
const CALLERS: [&str; 2] = ["call_with_destructor", "waiting_thread"];

#[derive(Clone, Copy, Debug)]
struct BlockingCall {
    symbol: &'static str,
    seconds_metric: &'static str,
}

const WAIT: BlockingCall = BlockingCall {
    symbol: "cuStreamSynchronize",
    seconds_metric: "gpu_process_sync_seconds_total",
};
const COPY: BlockingCall = BlockingCall {
    symbol: "cuMemcpyDtoH_v2",
    seconds_metric: "gpu_process_sync_memcpy_seconds_total",
};

/// What becomes of a thread that is inside a call. A stack has the names of its functions.
#[derive(Debug, PartialEq)]
struct Observed {
    backtrace: Vec<String>,
    in_gdb: Vec<String>,
    in_core_dump: Vec<String>,
    has_uprobes_mapping: bool,
    after_cancel: String,
    after_exception: String,
    after_coroutine: String,
}

impl Observed {
    fn stacks(&self) -> [&Vec<String>; 3] {
        [&self.backtrace, &self.in_gdb, &self.in_core_dump]
    }

    fn endings(&self) -> [&str; 3] {
        [&self.after_cancel, &self.after_exception, &self.after_coroutine]
    }

    fn assert_unharmed(&self) {
        assert!(self.stacks().iter().all(|stack| has_callers(stack)), "{self:#?}");
        assert!(!self.has_uprobes_mapping);
        let endings = ["cancelled, 1 destroyed", "caught, 1 destroyed", "returned 0, 1 destroyed"];
        assert_eq!(self.endings(), endings);
    }
}

fn has_callers(stack: &[String]) -> bool {
    stack.windows(CALLERS.len()).any(|names| names == CALLERS)
}

/// The functions from the driver's sleep outwards. Those inside it depend on the moment.
fn outside_the_sleep<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    names.skip_while(|name| *name != "nanosleep").map(str::to_owned).collect()
}

/// Returns the stack of the waiting thread, which is the second. `target` names a process or a core.
fn stack_in_gdb(program: &Path, target: &str, more: &[&str]) -> Result<Vec<String>> {
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch", "-iex", "set debuginfod enabled off"]).arg(program).arg(target);
    gdb.args(["-ex", "set print address off", "-ex", "thread apply 2 backtrace"]).args(more);
    let output = run(&mut gdb)?;
    let frames = output.lines().filter(|line| line.starts_with('#'));
    Ok(outside_the_sleep(frames.filter_map(|line| line.split_whitespace().nth(1))))
}

/// The answer to a command, or else how the process died of it.
fn answer_or_death(waiter: &mut Caller, command: &str) -> Result<String> {
    waiter.ask(command).or_else(|_| Ok(waiter.process.wait()?.to_string()))
}

fn build_waiter(rig: &Rig) -> Result<PathBuf> {
    let program = rig.path("waiter");
    let mut compiler = Command::new("c++");
    compiler.args(["-Wall", "-rdynamic", "-pthread"]).arg(sim::c_source().join("waiter.cc"));
    run(compiler.args(["-ldl", "-o"]).arg(&program)).map(|_| program)
}

/// Runs waiters in one call of one library, each of which may be harmed in one way.
struct Trial<'a> {
    rig: &'a Rig,
    program: &'a Path,
    library: &'a Path,
    call: BlockingCall,
}

impl Trial<'_> {
    fn start(&self, agent: Option<&Agent>) -> Result<Caller> {
        let mut command = Command::new(self.program);
        // A waiter that dies may leave a core file.
        command.current_dir(self.rig.path("")).arg(self.library).arg(self.call.symbol);
        let waiter = Caller::spawn(&mut command)?;
        if let Some(agent) = agent {
            await_at_least(agent, &format!("{BLOCKED} pid={}", waiter.pid()), SECONDS_IN_FLIGHT)?;
        }
        Ok(waiter)
    }

    /// With an agent, it also requires that a call which returns is timed.
    fn observe(&self, agent: Option<&Agent>) -> Result<Observed> {
        let mut inspected = self.start(agent)?;
        let (pid, core) = (inspected.pid(), self.rig.path("dump").display().to_string());
        let backtrace = outside_the_sleep(inspected.ask("backtrace")?.split(' '));
        let dump = ["-ex", &format!("generate-core-file {core}")];
        let in_gdb = stack_in_gdb(self.program, &format!("--pid={pid}"), &dump)?;
        let in_core_dump = stack_in_gdb(self.program, &format!("--core={core}"), &[])?;
        assert_eq!(inspected.ask("finish")?, "returned 0, 1 destroyed");
        let maps = std::fs::read_to_string(format!("/proc/{pid}/maps"))?;
        if let Some(agent) = agent {
            let seconds = format!("{} pid={pid}", self.call.seconds_metric);
            await_at_least(agent, &seconds, SECONDS_IN_FLIGHT)?
                .expect(&format!("{BLOCKED} pid={pid}"), 0.0)?;
        }

        let mut switching = self.start(agent)?;
        assert_eq!(switching.ask("switch")?, "back");
        Ok(Observed {
            backtrace,
            in_gdb,
            in_core_dump,
            has_uprobes_mapping: maps.contains("[uprobes"),
            after_cancel: answer_or_death(&mut self.start(agent)?, "cancel")?,
            after_exception: answer_or_death(&mut self.start(agent)?, "throw")?,
            after_coroutine: answer_or_death(&mut switching, "finish")?,
        })
    }
}

fn agent_on(rig: &Rig, libraries: &[PathBuf], options: &[&str]) -> Result<Agent> {
    let mut command = rig.command(options);
    for library in libraries {
        command.arg("--libcuda").arg(library);
    }
    rig.start(&mut command)
}

/// While the driver shuts down, a wrapper returns 4 by a path that passes no exit.
fn check_the_guards_path(agent: &Agent, library: &Path) -> Result<()> {
    let mut caller = Caller::with_library(library)?;
    caller.call(1, "simBeginShutdown")?;
    assert_eq!(caller.ask("call 3 cuStreamSynchronize 0")?, "4");
    let pid = caller.pid();
    let errors = format!(
        "gpu_process_api_errors_total pid={pid} api=cuStreamSynchronize \
         error=CUDA_ERROR_DEINITIALIZED"
    );
    await_sums(agent, &[(&errors, 3.0), (&format!("{BLOCKED} pid={pid}"), 0.0)]).map(drop)
}

fn check_both_kinds_of_wrapper(rig: &Rig, options: &[&str]) -> Result<()> {
    let program = &build_waiter(rig)?;
    let libraries = [
        rig.install(&sim::small_libcuda(), "595/libcuda.so.1")?,
        rig.install(&sim::small_libcuda_with_push_prologue(), "575/libcuda.so.1")?,
    ];
    let mut untraced = Vec::new();
    for library in &libraries {
        for call in [WAIT, COPY] {
            let trial = Trial { rig, program, library, call };
            let observed = trial.observe(None)?;
            observed.assert_unharmed();
            untraced.push((trial, observed));
        }
    }

    let agent = agent_on(rig, &libraries, options)?;
    for (trial, expected) in &untraced {
        let about = format!("{} in {}", trial.call.symbol, trial.library.display());
        assert_eq!(&trial.observe(Some(&agent)).context(about.clone())?, expected, "{about}");
    }
    // A trial has four blocking calls, and the coroutine's allocation. Each is counted once, however
    // it ends.
    agent.await_sum("gpu_workload_calls_total", 5.0 * untraced.len() as f64)?;
    libraries.iter().try_for_each(|library| check_the_guards_path(&agent, library))
}

#[test]
#[ignore = "needs root, gdb"]
fn a_timed_call_of_a_wrapper_unwinds_as_without_the_agent() -> Result<()> {
    isolated(|rig| check_both_kinds_of_wrapper(rig, &[]))
}

#[test]
#[ignore = "needs root, gdb"]
fn a_timed_call_of_a_wrapper_unwinds_with_classic_links_too() -> Result<()> {
    isolated(|rig| check_both_kinds_of_wrapper(rig, &["--links", "classic"]))
}

/// This is the hazard that `doctor` warns of, and it shows that each observation can go wrong.
#[test]
#[ignore = "needs root, gdb"]
fn a_tail_jump_needs_a_return_probe_which_loses_the_callers() -> Result<()> {
    isolated(|rig| {
        let libraries = [rig.install(&sim::libcuda_with_tail_jumps(), "550/libcuda.so.1")?];
        let trial = Trial { rig, program: &build_waiter(rig)?, library: &libraries[0], call: WAIT };
        let untraced = trial.observe(None)?;
        untraced.assert_unharmed();

        let traced = trial.observe(Some(&agent_on(rig, &libraries, &[])?))?;
        let is_cut_short = |stack: &&Vec<String>| !stack.is_empty() && !has_callers(stack);
        assert!(traced.stacks().iter().all(is_cut_short), "{traced:#?}");
        assert!(traced.has_uprobes_mapping);
        assert_eq!(traced.after_cancel, "cancelled, 0 destroyed");
        assert!(traced.after_exception.contains("SIGABRT"), "{traced:#?}");
        assert_ne!(traced.after_coroutine, untraced.after_coroutine);

        let agent = agent_on(rig, &libraries, &["--results", "none"])?;
        assert_eq!(trial.observe(None)?, untraced, "{}", agent.log());
        Ok(())
    })
}

/// Starts a Python that waits in the driver for good.
fn waiting_python(library: &Path) -> Result<Process> {
    const SCRIPT: &str = "import ctypes, sys
cuda = ctypes.CDLL(sys.argv[1])
cuda.simDelayNextCall(ctypes.c_uint64(600 * 10**9))
def wait_for_the_gpu(): cuda.cuStreamSynchronize(None)
wait_for_the_gpu()";
    Process::spawn(Command::new("python3").args(["-c", SCRIPT]).arg(library))
}

/// Waits until the process sleeps in the driver, and returns the names of its frames.
fn stack_in_py_spy(python: &Process) -> Result<Vec<String>> {
    sim::eventually(|| {
        let mut py_spy = Command::new(Outside::PySpy.path());
        let dump = run(py_spy.args(["dump", "--native", "--pid", &python.pid().to_string()]))?;
        ensure!(dump.contains("nanosleep") && dump.contains("(libcuda.so"), "{dump}");
        let frames = dump.lines().skip_while(|line| !line.starts_with("Thread")).skip(1);
        let names = frames.filter_map(|line| line.split_whitespace().next());
        // A frame without a name is shown by its address, which differs between processes.
        Ok(names.map(|name| if name.starts_with("0x") { "?" } else { name }.to_owned()).collect())
    })
}

#[test]
#[ignore = "needs root, py-spy"]
fn py_spy_sees_the_native_callers_of_a_wrapper_and_not_of_a_tail_jump() -> Result<()> {
    isolated(|rig| {
        let libraries = [
            rig.libcuda("595/libcuda.so.1")?,
            rig.install(&sim::libcuda_with_push_prologue(), "575/libcuda.so.1")?,
            rig.install(&sim::libcuda_with_tail_jumps(), "550/libcuda.so.1")?,
        ];
        let mut untraced = Vec::new();
        for library in &libraries {
            let stack = stack_in_py_spy(&waiting_python(library)?)?;
            assert!(stack.iter().any(|name| name == "ffi_call"), "{stack:?}");
            untraced.push(stack);
        }
        let agent = agent_on(rig, &libraries, &[])?;
        for (index, is_wrapper) in [true, true, false].into_iter().enumerate() {
            let python = waiting_python(&libraries[index])?;
            await_at_least(&agent, &format!("{BLOCKED} pid={}", python.pid()), SECONDS_IN_FLIGHT)?;
            let traced = stack_in_py_spy(&python)?;
            assert_eq!(traced == untraced[index], is_wrapper, "{traced:?}, {untraced:?}");
        }
        Ok(())
    })
}
