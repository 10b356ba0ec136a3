//! Keeps the ioctl probes attached: kprobes on the driver's entry functions as its modules come
//! and go, or else the system call tracepoints, which slow every system call on the host.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use aya::Ebpf;
use aya::programs::{KProbe, RawTracePoint};
use warpwatch_model::probes::IoctlMethod;
use warpwatch_model::source::{SourceState, SourceStatus};

use crate::config::IoctlMode;
use crate::explain::explain;
use crate::links::Links;

/// Each module with its entry function. Drivers up to 535 have a front end before theirs.
const MODULES: [(&str, &[&str]); 2] = [
    ("nvidia", &["nvidia_unlocked_ioctl", "nvidia_frontend_unlocked_ioctl"]),
    ("nvidia_uvm", &["uvm_unlocked_ioctl_entry"]),
];
const TRACEPOINTS: [(&str, &str); 2] =
    [("ioctl_sys_exit", "sys_exit"), ("ioctl_sys_enter", "sys_enter")];
/// Jobs that follow each other then find the tracepoints attached.
const LINGER: Duration = Duration::from_secs(10);

/// The kprobes on one load of a module.
struct Hook {
    instance: u64,
    links: Result<Links, SourceStatus>,
}

pub struct Ioctls {
    mode: IoctlMode,
    hooks: [Option<Hook>; MODULES.len()],
    tracepoints: Option<Result<Links, SourceStatus>>,
    work_seen_at: Option<Instant>,
    pub status: SourceStatus,
}

impl Ioctls {
    pub fn new(mode: IoctlMode) -> Self {
        let status = SourceStatus::disabled("turned_off", "--ioctls is off");
        Self { mode, hooks: Default::default(), tracepoints: None, work_seen_at: None, status }
    }

    pub fn method(&self) -> Option<IoctlMethod> {
        match &self.tracepoints {
            Some(Ok(_)) => Some(IoctlMethod::Tracepoint),
            _ => self
                .hooks
                .iter()
                .flatten()
                .any(|hook| hook.links.is_ok())
                .then_some(IoctlMethod::Kprobe),
        }
    }

    pub fn update(&mut self, object: &mut Ebpf, has_gpu_work: bool) {
        if self.mode == IoctlMode::Off {
            return;
        }
        if let Err(error) = tell_uvm_major(object) {
            log::debug!("cannot tell the probes UVM's major number: {error:#}");
        }
        if has_gpu_work {
            self.work_seen_at = Some(Instant::now());
        }
        let obstacle = match self.mode {
            IoctlMode::Tracepoint => None,
            _ if !warpwatch_host::has_kprobes() => {
                Some(SourceStatus::unsupported("no_kprobes", "this kernel has no kprobes"))
            }
            _ => match self.follow_modules(object) {
                Ok(status) => return self.status = status,
                Err(obstacle) => Some(obstacle),
            },
        };
        self.status = match obstacle {
            Some(obstacle) if self.mode == IoctlMode::Kprobe => obstacle,
            Some(obstacle) => {
                let is_wanted = self.work_seen_at.is_some_and(|seen| seen.elapsed() < LINGER);
                let detail = format!(
                    "using system call tracepoints while there is GPU work, because {}",
                    obstacle.message()
                );
                self.use_tracepoints(object, is_wanted, detail)
            }
            None => self.use_tracepoints(object, true, "using system call tracepoints".to_owned()),
        };
    }

    /// An error means that kprobes cannot serve the driver that is loaded.
    fn follow_modules(&mut self, object: &mut Ebpf) -> Result<SourceStatus, SourceStatus> {
        let instances = MODULES.map(|(module, _)| warpwatch_host::module_instance(module));
        if instances[0] != self.hooks[0].as_ref().map(|hook| hook.instance) {
            // Both ways at once would count each call twice.
            self.tracepoints = None;
            self.hooks = Default::default();
        }
        for (index, (module, functions)) in MODULES.into_iter().enumerate() {
            if instances[index] != self.hooks[index].as_ref().map(|hook| hook.instance) {
                self.hooks[index] = instances[index].map(|instance| {
                    let links = attach_kprobes(object, functions).map_err(|error| {
                        log::debug!("{error:#}");
                        SourceStatus::failed(
                            "untraceable",
                            format!(
                                "the module {module} has no entry function that takes a kprobe"
                            ),
                        )
                    });
                    Hook { instance, links }
                });
            }
            if let (0, Some(Hook { links: Err(why), .. })) = (index, &self.hooks[index]) {
                return Err(why.clone());
            }
        }
        Ok(match &self.hooks {
            [None, _] => {
                SourceStatus::failed("driver_not_loaded", "the module nvidia is not loaded")
                    .waiting_for("it")
            }
            [_, Some(Hook { links: Err(why), .. })] => {
                SourceStatus { state: SourceState::Degraded, ..why.clone() }
            }
            _ => SourceStatus::healthy("using kprobes"),
        })
    }

    fn use_tracepoints(
        &mut self,
        object: &mut Ebpf,
        is_wanted: bool,
        detail: String,
    ) -> SourceStatus {
        if !is_wanted {
            self.tracepoints.take_if(|attached| attached.is_ok());
            // Loaded ahead of need, so that a new job's ioctls do not wait for the verifier.
            if self.tracepoints.is_none()
                && let Err(error) =
                    TRACEPOINTS.iter().try_for_each(|(name, _)| loaded(object, name).map(drop))
            {
                self.tracepoints =
                    Some(Err(explain(&error, warpwatch_host::perf_event_paranoid())));
            }
        } else if self.tracepoints.is_none() {
            let attached = attach_tracepoints(object)
                .map_err(|error| explain(&error, warpwatch_host::perf_event_paranoid()));
            self.tracepoints = Some(attached);
        }
        match &self.tracepoints {
            Some(Err(why)) => why.clone(),
            _ => SourceStatus::healthy(detail),
        }
    }
}

fn tell_uvm_major(object: &mut Ebpf) -> Result<()> {
    let mut major =
        aya::maps::Array::try_from(object.map_mut("UVM_MAJOR").context("no such map")?)?;
    Ok(major.set(0, warpwatch_host::device_major("nvidia-uvm").unwrap_or(0), 0)?)
}

fn attach_kprobes(object: &mut Ebpf, functions: &[&str]) -> Result<Links> {
    let mut attach = |function: &str| {
        let mut links = Links::default();
        for name in ["ioctl_return", "ioctl_entry"] {
            let program: &mut KProbe =
                object.program_mut(name).context("no such program")?.try_into()?;
            if program.fd().is_err() {
                program.load()?;
            }
            let id = program
                .attach(function, 0)
                .with_context(|| format!("cannot attach to {function}"))?;
            links.push(program.take_link(id)?);
        }
        Ok(links)
    };
    functions[1..]
        .iter()
        .fold(attach(functions[0]), |links, other| links.or_else(|_: anyhow::Error| attach(other)))
}

fn loaded<'a>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut RawTracePoint> {
    let program: &mut RawTracePoint =
        object.program_mut(name).context("no such program")?.try_into()?;
    if program.fd().is_err() {
        program.load().with_context(|| format!("cannot load the program {name}"))?;
    }
    Ok(program)
}

fn attach_tracepoints(object: &mut Ebpf) -> Result<Links> {
    let mut links = Links::default();
    for (name, tracepoint) in TRACEPOINTS {
        let program = loaded(object, name)?;
        let id =
            program.attach(tracepoint).with_context(|| format!("cannot attach to {tracepoint}"))?;
        links.push(program.take_link(id)?);
    }
    Ok(links)
}
