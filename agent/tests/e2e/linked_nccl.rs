//! Finding NCCL inside a library of another name, or inside the program.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use sim::{Agent, Caller};

use crate::rig::{
    ATTACHED, LAUNCHES, Rig, await_breakpoints, await_log, await_sums, bystander, has_breakpoints,
    isolated, of, run,
};

const COLLECTIVES: &str = "gpu_process_collectives_total";

fn assert_counted(agent: &Agent, caller: &mut Caller) -> Result<()> {
    let world = caller.create_communicator(caller.pid().into(), 2, 4)?;
    caller.all_reduce(5, world)?;
    let series = format!("{} communicator={:016x} rank=2", of(COLLECTIVES, caller), world.hash);
    await_sums(agent, &[(&series, 5.0), (&of(LAUNCHES, caller), 5.0)]).map(drop)
}

/// Builds a library in the rig from this C, and from any other files that `options` name.
fn compile(rig: &Rig, name: &str, source: &str, options: &[&str]) -> Result<PathBuf> {
    let mut compiler = Command::new("cc");
    compiler.current_dir(sim::c_source()).args(["-O1", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o"]);
    run(compiler.arg(rig.path(name)).arg(rig.write("source.c", source)?).args(options))?;
    Ok(rig.path(name))
}

fn searches_of(agent: &Agent, file: &Path) -> usize {
    agent.log().matches(&format!("searched {} for", file.display())).count()
}

#[test]
#[ignore = "needs root"]
fn nccl_is_found_by_symbol_before_or_after_libcuda_and_released_after_its_last_user() -> Result<()>
{
    isolated(|rig| {
        let driver = rig.host_libcuda()?;
        let agent = rig.agent(&["--log-level", "debug"])?;
        let hidden = rig.install(&sim::framework_with_hidden_nccl(), "libhidden.so")?;
        let mut after = Caller::with_library(&driver)?;
        await_log(&agent, "libc.so.6 for NCCL")?;
        after.open(&hidden)?;
        agent.await_sum(ATTACHED, 2.0)?;
        assert_counted(&agent, &mut after)?;

        // The loader maps a library before the libcuda that it needs.
        let exported = sim::framework_with_exported_nccl();
        let mut before = Caller::with_library(&rig.install(&exported, "host/usr/lib64/libx.so")?)?;
        agent.await_sum(ATTACHED, 3.0)?;
        assert_counted(&agent, &mut before)?;

        let program = rig.install(&sim::caller_with_nccl(), "host/usr/lib64/trainer")?;
        let mut linked = Caller::spawn(&mut Command::new(program))?;
        agent.await_sum(ATTACHED, 4.0)?;
        assert_counted(&agent, &mut linked)?;

        drop((after, before, linked));
        agent.await_sum(ATTACHED, 1.0)?;
        let mut again = Caller::with_library(&driver)?;
        again.open(&hidden)?;
        agent.await_sum(ATTACHED, 2.0)?;
        assert_counted(&agent, &mut again)?;
        assert_eq!(searches_of(&agent, &hidden), 1);
        assert_eq!(agent.log().matches("libc.so.6 for NCCL").count(), 1);
        Ok(())
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn only_nccls_own_code_in_a_user_of_libcuda_gets_probes() -> Result<()> {
    const WRAPPER: &str = "int pncclAllReduce(), pncclCommCount();
        int ncclCommCount(void *comm, int *size) { return pncclCommCount(comm, size); }
        int ncclAllReduce(long a, long b, long c, long d, long e, long comm, long stream) {
            return pncclAllReduce(a, b, c, d, e, comm, stream);
        }";
    const DRIVER_STUBS: &str = "int cuCtxSynchronize(void) { return 0; }
        int cuLaunchKernel(void) { return 0; } int cuModuleLoadData(void) { return 0; }
        int cuModuleGetFunction(void) { return 0; } int simHoldQueue(void) { return 0; }";
    isolated(|rig| {
        let driver = rig.host_libcuda()?;
        let agent = rig.agent(&["--log-level", "debug"])?;
        let sources = ["nccl_communicators.c", "nccl_operations.c", "nccl_ranks.c"];
        let framework = compile(rig, "libframework.so", DRIVER_STUBS, &sources)?;
        let mut without_gpu = Caller::with_library(&framework)?;

        let nccl = rig.install(&sim::libnccl(), "libnccl.so.2")?;
        let wrapper = compile(rig, "libwrapper.so", WRAPPER, &[nccl.to_str().unwrap()])?;
        let mut wrapped = Caller::with_library(&driver)?;
        wrapped.open(&wrapper)?;
        await_log(&agent, "libwrapper.so for NCCL")?;
        agent.await_sum(ATTACHED, 2.0)?;
        let world = wrapped.create_communicator(7, 0, 2)?;
        wrapped.call(3, &format!("ncclAllReduce 0 0 1 7 0 {} 0", world.handle))?;
        agent.await_sum(COLLECTIVES, 3.0)?;
        ensure!(!has_breakpoints(wrapped.pid(), &wrapper)?);
        assert_eq!(searches_of(&agent, &framework), 0);

        without_gpu.open(&driver)?;
        let expected = [("ncclAllReduce", 1), ("cuLaunchKernel", 0), ("cuCtxSynchronize", 0)];
        await_breakpoints(without_gpu.pid(), &framework, &expected)
    })
}

#[test]
#[ignore = "needs root"]
fn libnccl_can_name_a_library_whose_nccl_is_hidden() -> Result<()> {
    isolated(|rig| {
        let driver = rig.libcuda("libcuda.so.1")?;
        let hidden = rig.install(&sim::framework_with_hidden_nccl(), "libframework.so")?;
        let [driver_path, hidden_path] = [&driver, &hidden].map(|path| path.to_str().unwrap());
        let agent = rig.agent(&["--libcuda", driver_path, "--libnccl", hidden_path])?;
        let mut caller = bystander()?;
        caller.open(&hidden)?;
        assert_counted(&agent, &mut caller)
    })
}
