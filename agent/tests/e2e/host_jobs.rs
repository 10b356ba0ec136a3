//! What the collectors tell the engine about jobs. The processes and the cgroups are real.

use std::collections::HashSet;
use std::io::Write as _;
use std::os::unix::process::CommandExt as _;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context as _, Result, ensure};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use sim::{Caller, Cgroups, Process};
use warpwatch_host::{BatchJobs, JobCollector, LookupCollector, Tenants, UserNameCollector};
use warpwatch_model::jobs::{HostJob, HostJobs, JobKey, JobKind};
use warpwatch_model::messages::{Input, Output};
use warpwatch_model::process::{Lookup, ProcessId};
use warpwatch_runtime::collector::Collector;
use warpwatch_runtime::sink::Sink;
use warpwatch_runtime::supervisor::Supervisor;
use warpwatch_runtime::sys::{self, Waker};

use crate::rig::{Rig, isolated, only_child};

const STEP: &str = "slurm/uid_0/job_1/step_batch";

/// Stands where the engine does.
struct Asker {
    supervisor: Supervisor,
    inputs: Receiver<Input>,
}

impl Asker {
    fn start(rig: &Rig, scan_interval: Duration) -> Result<Self> {
        let tenants = Arc::new(Tenants::new(rig.path("host")));
        let batch_jobs = Arc::new(BatchJobs::new(tenants.clone(), rig.path("host")));
        let collectors: Vec<Box<dyn Collector>> = vec![
            Box::new(LookupCollector::new(tenants, batch_jobs.clone(), 16)),
            Box::new(JobCollector::new(batch_jobs, scan_interval)),
            Box::new(UserNameCollector::new(rig.path("host"))),
        ];
        let (sink, inputs) = Sink::new(Arc::new(Waker::new()?));
        Ok(Self { supervisor: Supervisor::start(collectors, &sink)?, inputs })
    }

    fn ask(&self, output: Output) {
        assert_eq!(self.supervisor.deliver(&output), []);
    }

    fn next<T>(&self, pick: impl Fn(Input) -> Option<T>) -> Result<T> {
        let mut inputs = std::iter::from_fn(|| self.inputs.recv_timeout(sim::PATIENCE).ok());
        inputs.find_map(pick).context("no answer")
    }

    fn next_jobs(&self, is_wanted: impl Fn(&HostJobs) -> bool) -> Result<HostJobs> {
        self.next(|input| match input {
            Input::HostJobs(found) => Some(found).filter(&is_wanted),
            _ => None,
        })
    }

    fn find(&self, keys: &[JobKey]) -> Result<HostJobs> {
        let asked_at = sys::monotonic_now();
        self.ask(Output::FindJobs(keys.into()));
        self.next_jobs(|found| {
            let has =
                |key| found.gone.contains(key) || found.jobs.iter().any(|job| job.key == *key);
            found.scanned_at >= asked_at && keys.iter().all(has)
        })
    }
}

fn key(kind: JobKind, name: impl ToString) -> JobKey {
    JobKey { kind, name: name.to_string() }
}

/// Runs the simulator's program as this user, with only these variables, and perhaps under a shell.
fn process(rig: &Rig, uid: u32, variables: &str, script: Option<&str>) -> Result<Caller> {
    let program = rig.install(&sim::caller(), "caller")?;
    std::fs::set_permissions(rig.path(""), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let mut command =
        Command::new(if script.is_some() { "/bin/sh".into() } else { program.clone() });
    if let Some(script) = script {
        command.args(["-c", script]).arg(program);
    }
    let variables = variables.split(' ').filter_map(|entry| entry.split_once('='));
    Caller::spawn(command.uid(uid).process_group(0).env_clear().envs(variables))
}

fn summary(job: &HostJob) -> String {
    let owner = &job.owner;
    let [account, partition] = [&owner.account, &owner.partition].map(|text| text.as_deref());
    let (account, partition) = (account.unwrap_or("-"), partition.unwrap_or("-"));
    format!("{} {:?} {account} {partition} {:?}", job.key.name, owner.uid, job.gpu_minors)
}

fn summaries(found: &HostJobs) -> Vec<String> {
    let mut all: Vec<_> = found.jobs.iter().map(summary).collect();
    all.sort();
    all
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_job_is_found_while_it_has_a_process_that_is_no_zombie() -> Result<()> {
    isolated(|rig| {
        let cgroups = Cgroups::of_our_own(rig.path("cgroups"))?;
        let asker = Asker::start(rig, Duration::from_secs(3600))?;
        let began = UNIX_EPOCH.elapsed()?;
        let (mut first, second) = (process(rig, 0, "", None)?, process(rig, 0, "", None)?);
        let keys = [key(JobKind::ProcessGroup, first.pid()), key(JobKind::Unit, "infer.service")];
        let found = asker.find(&keys)?;
        assert_eq!(found.gone, keys[1..]);
        // /proc gives a start in ticks of 10 ms.
        let started_at = found.jobs[0].started_at;
        assert!((began - Duration::from_millis(20)..=UNIX_EPOCH.elapsed()?).contains(&started_at));

        // A process that is moved after it was first read is found there, and a first thread may end.
        let second = cgroups.put("infer.service", second)?;
        first.ask("end-first-thread")?;
        sim::eventually(|| {
            ensure!(asker.find(&keys)?.gone.is_empty(), "not found yet");
            Ok(())
        })?;

        // Neither is reaped.
        first.process.signal(Signal::KILL)?;
        second.process.signal(Signal::KILL)?;
        sim::eventually(|| {
            ensure!(asker.find(&keys)?.gone.len() == 2, "not gone yet");
            Ok(())
        })
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn slurms_jobs_with_gpus_are_found_unasked_with_their_users_and_keep_their_gpus() -> Result<()> {
    isolated(|rig| {
        rig.write("host/etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[4-7]")?;
        let cgroups = Cgroups::of_our_own(rig.path("cgroups"))?;
        let start = |step: &str, uid, variables: &str| {
            let path = format!("system.slice/slurmstepd.scope/job_{step}");
            cgroups.put(&path, process(rig, uid, variables, None)?)
        };
        let mut daemon = start("1/step_batch/slurm", 0, "SLURM_JOB_GPUS=3")?;
        daemon.rename("slurmstepd")?;
        let of_first = "SLURM_JOB_ACCOUNT=physics SLURM_JOB_PARTITION=a100 SLURM_JOB_GPUS=0";
        let elsewhere = "SLURM_JOB_NUM_NODES=2 SLURM_JOB_GPUS=0 SLURM_JOB_ACCOUNT=biology";
        let _others = [
            start("1/step_extern/user", 0, "")?,
            start("1/step_batch/user", 1001, of_first)?,
            start("1/step_0/user", 1001, "SLURM_JOB_ACCOUNT=forged")?,
            start("2/step_extern/user", 0, "")?,
            start("3/step_batch/user", 1003, "SLURM_JOB_ACCOUNT=only-cpus")?,
            start("4/step_batch/user", 0, "SLURM_JOB_GPUS=3")?,
            cgroups.put("pbs_jobs.service/jobid/5.s", process(rig, 1005, "PBS_QUEUE=q", None)?)?,
        ];
        let tasks = [
            start("2/step_0/user/task_0", 1002, &format!("{elsewhere} SLURM_STEP_GPUS=1"))?,
            start("2/step_0/user/task_1", 1002, &format!("{elsewhere} SLURM_STEP_GPUS=2"))?,
        ];
        let asker = Asker::start(rig, Duration::from_secs(1))?;
        let mut expected = vec![
            "1 Some(1001) physics a100 [4]",
            "2 Some(1002) biology - [5, 6]",
            "4 Some(0) - - [7]",
        ];
        assert_eq!(summaries(&asker.next_jobs(|found| found.jobs.len() == 3)?), expected);

        // Only the extern step's root process is left of the second job.
        drop(tasks);
        expected[1] = "2 None biology - [5, 6]";
        expected.insert(2, "3 Some(1003) only-cpus - []");
        expected.push("pbs:5.s Some(1005) - q []");
        let asked = [key(JobKind::Batch, 3), key(JobKind::Batch, "pbs:5.s")];
        assert_eq!(summaries(&asker.find(&asked)?), expected);
        Ok(())
    })
}

/// Scans when it is called, and asks for no job. The host has one GPU.
fn scanner(rig: &Rig) -> Result<impl FnMut() -> Vec<String> + use<>> {
    rig.write("host/etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia0")?;
    let tenants = Arc::new(Tenants::new(rig.path("host")));
    let batch_jobs = Arc::new(BatchJobs::new(tenants, rig.path("host")));
    let mut collector = JobCollector::new(batch_jobs, Duration::MAX);
    Ok(move || summaries(&collector.scan(&HashSet::new())))
}

/// Has the next process of the test's pid namespace get this pid.
fn choose_next_pid(pid: u32) -> Result<()> {
    Ok(std::fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string())?)
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_later_job_is_found_unasked_after_few_pids_or_many_and_on_the_pid_of_an_old_process()
-> Result<()> {
    isolated(|rig| {
        let (cgroups, mut scan) = (Cgroups::of_our_own(rig.path("cgroups"))?, scanner(rig)?);
        let start_at = |pid| {
            choose_next_pid(pid)?;
            let started = process(rig, 1001, "SLURM_JOB_GPUS=0", None)?;
            assert_eq!(started.pid(), pid);
            anyhow::Ok(started)
        };
        let mut old = [start_at(500)?, start_at(600)?].map(Some);
        // The scan does not read a process of this age again.
        std::thread::sleep(Duration::from_secs(6));
        choose_next_pid(700)?;
        assert_eq!(scan(), [""; 0]);

        // The pids rise a little, leap, wrap round to an old one, and rise to another.
        for pid in [710, 5000, 500, 600] {
            old.iter_mut().for_each(|old| drop(old.take_if(|old| old.pid() == pid)));
            let _job =
                cgroups.put(&format!("slurm/uid_1001/job_{pid}/step_batch"), start_at(pid)?)?;
            assert_eq!(scan(), [format!("{pid} Some(1001) - - [0]")]);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_listing_finds_a_job_after_the_pids_went_all_the_way_round() -> Result<()> {
    isolated(|rig| {
        let (cgroups, mut scan) = (Cgroups::of_our_own(rig.path("cgroups"))?, scanner(rig)?);
        for pid in [3000, 3500] {
            choose_next_pid(pid)?;
            assert_eq!(scan(), [""; 0]);
        }
        choose_next_pid(3200)?;
        let _job = cgroups.put(STEP, process(rig, 1001, "SLURM_JOB_GPUS=0", None)?)?;
        choose_next_pid(9000)?;
        assert_eq!(scan(), ["1 Some(1001) - - [0]"]);
        Ok(())
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_job_outlasts_scans_that_cannot_open_a_file_and_an_ended_process_is_not_its_user() -> Result<()>
{
    isolated(|rig| {
        let (cgroups, mut scan) = (Cgroups::of_our_own(rig.path("cgroups"))?, scanner(rig)?);
        let _script = cgroups.put(STEP, process(rig, 0, "SLURM_JOB_GPUS=0", None)?)?;
        let helper = cgroups.put(STEP, process(rig, 1001, "", None)?)?;
        std::thread::sleep(Duration::from_secs(2));
        assert_eq!(scan(), ["1 Some(1001) - - [0]"]);
        drop(helper);
        assert_eq!(scan(), ["1 Some(0) - - [0]"]);

        choose_next_pid(1000)?;
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit })?;
        let without_descriptors = [scan(), scan(), scan()];
        setrlimit(Resource::Nofile, limit)?;
        assert_eq!(without_descriptors.concat(), ["1 Some(0) - - [0]"; 3]);
        assert_eq!(scan(), ["1 Some(0) - - [0]"]);
        Ok(())
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_job_is_found_as_soon_as_its_first_process_runs_the_script_however_long_it_waited() -> Result<()>
{
    isolated(|rig| {
        let (cgroups, mut scan) = (Cgroups::of_our_own(rig.path("cgroups"))?, scanner(rig)?);
        let prolog = "read line; SLURM_JOB_GPUS=0 exec $0";
        let mut command = Command::new("/bin/sh");
        command.args(["-c", prolog]).arg(sim::caller()).env_clear();
        let mut job = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        // The namespace's processes have no group, so this finds it in no job at all.
        assert_eq!(scan(), [""; 0]);
        std::fs::create_dir_all(cgroups.0.join(STEP))?;
        std::fs::write(cgroups.0.join(STEP).join("cgroup.procs"), job.pid().to_string())?;
        // A process of this age is not due again for as long.
        std::thread::sleep(Duration::from_secs(5));
        assert_eq!(scan(), [""; 0]);

        writeln!(job.0.stdin.as_mut().context("no pipe")?)?;
        sim::eventually(|| {
            let environment = std::fs::read_to_string(format!("/proc/{}/environ", job.pid()))?;
            ensure!(environment.contains("SLURM_JOB_GPUS"), "no exec yet");
            Ok(())
        })?;
        assert_eq!(scan(), ["1 Some(0) - - [0]"]);
        Ok(())
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_lookup_gives_the_account_of_the_job_and_not_that_of_its_child() -> Result<()> {
    isolated(|rig| {
        rig.write("host/etc/passwd", "user1\x1b:x:1001:1001::/:/bin/sh\n")?;
        let cgroups = Cgroups::of_our_own(rig.path("cgroups"))?;
        let asker = Asker::start(rig, Duration::from_secs(3600))?;
        asker.next_jobs(|found| found.jobs.is_empty())?;
        let script = "SLURM_JOB_ACCOUNT=forged SLURM_JOB_GPUS=0,1 $0; true";
        let shell = process(rig, 1001, "SLURM_JOB_ACCOUNT=physics SLURM_JOB_GPUS=1", Some(script))?;
        let shell = cgroups.put("slurm/uid_1001/job_7/step_batch", shell)?;
        let pid = only_child(shell.pid())?;
        let procs = cgroups.0.join("slurm/uid_1001/job_7/step_batch/cgroup.procs");
        std::fs::write(procs, pid.to_string())?;

        let ticks = procfs::process::Process::new(pid.cast_signed())?.stat()?.starttime;
        asker.ask(Output::Lookup(Lookup::Process(ProcessId { pid, start_ns: ticks * 10_000_000 })));
        let found = asker.next_jobs(|_| true)?;
        assert_eq!(summaries(&found), ["7 Some(1001) physics - [1]"]);
        assert!(found.scanned_at.is_zero() && found.gone.is_empty());

        [1002, 1001].into_iter().for_each(|uid| asker.ask(Output::Lookup(Lookup::UserName(uid))));
        let named = asker.next(|input| match input {
            Input::UserName(uid, name) => Some((uid, name)),
            _ => None,
        })?;
        assert_eq!(named, (1001, r"user1\x1b".into()));
        Ok(())
    })
}
