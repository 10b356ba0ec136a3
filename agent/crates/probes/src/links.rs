//! Attaches the uprobe programs to a file. Only this file knows that there are two ways:
//! one multi-uprobe link for all symbols (Linux 6.6), or a classic link for each.

use std::fs::File;
use std::num::NonZeroU32;

use agent_common::cookie::Cookie;
use anyhow::{Context as _, Result};
use aya::Ebpf;
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};
use warpwatch_model::probes::LinkKind;
use warpwatch_runtime::sys;

const ENTRY_PROGRAM: &str = "cuda_entry";
const RETURN_PROGRAM: &str = "cuda_return";
pub const SESSION_PROGRAM: &str = "cuda_session";

/// An instruction to probe, with the cookie that tells the program which call it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttachPoint {
    pub file_offset: u64,
    pub cookie: Cookie,
}

/// Dropping this detaches, which waits for the kernel: once for each link. The kernel takes them
/// one at a time, so threads would gain nothing.
#[derive(Default)]
pub struct Links(Vec<Box<dyn Send>>);

impl Links {
    pub fn push(&mut self, link: impl Send + 'static) {
        self.0.push(Box::new(link));
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        // Entry probes were attached last and go first, so none waits for a return probe in vain.
        while self.0.pop().is_some() {}
    }
}

pub struct Linker {
    classic: Ebpf,
    multi: Option<libbpf_rs::Object>,
    /// Whether sampled calls get a session probe, which decides for each whether to see its return.
    pub uses_sessions: bool,
}

impl Linker {
    pub fn new(classic: Ebpf, multi: Option<libbpf_rs::Object>) -> Self {
        Self { classic, multi, uses_sessions: false }
    }

    /// The object that holds every program that is not a multi-uprobe.
    pub fn classic(&mut self) -> &mut Ebpf {
        &mut self.classic
    }

    pub fn kind(&self) -> LinkKind {
        if self.multi.is_some() { LinkKind::Multi } else { LinkKind::Classic }
    }

    /// Stops using session probes, or else multi-uprobe links. Returns false if neither was in use.
    pub fn fall_back(&mut self) -> bool {
        std::mem::take(&mut self.uses_sessions) || self.multi.take().is_some()
    }

    /// Attaches for one process or for all. Points whose cookie awaits a return get both probes.
    pub fn attach(
        &mut self,
        file: &File,
        points: &[AttachPoint],
        pid: Option<NonZeroU32>,
    ) -> Result<Links> {
        let awaits_return = |point: &AttachPoint| point.cookie.flags & Cookie::AWAITS_RETURN != 0;
        let returning: Vec<_> = points.iter().copied().filter(awaits_return).collect();
        let (sessions, entries) =
            points.iter().copied().partition(|point| self.uses_sessions && is_sampled(point));
        let all =
            [(RETURN_PROGRAM, returning), (ENTRY_PROGRAM, entries), (SESSION_PROGRAM, sessions)];
        self.attach_programs(file, &all, pid)
    }

    /// Attaches the return probes that sampled calls otherwise do without.
    pub fn attach_return_probes(&mut self, file: &File, points: &[AttachPoint]) -> Result<Links> {
        let sampled = points.iter().copied().filter(is_sampled).collect();
        self.attach_programs(file, &[(RETURN_PROGRAM, sampled)], None)
    }

    fn attach_programs(
        &mut self,
        file: &File,
        programs: &[(&str, Vec<AttachPoint>)],
        pid: Option<NonZeroU32>,
    ) -> Result<Links> {
        let mut links = Links::default();
        for (program, points) in programs {
            match &self.multi {
                _ if points.is_empty() => {}
                Some(object) => attach_multi(object, program, file, points, pid, &mut links)?,
                None => attach_classic(&mut self.classic, program, file, points, pid, &mut links)?,
            }
        }
        Ok(links)
    }
}

fn is_sampled(point: &AttachPoint) -> bool {
    point.cookie.flags & Cookie::SAMPLED != 0
}

fn attach_multi(
    object: &libbpf_rs::Object,
    name: &str,
    file: &File,
    points: &[AttachPoint],
    pid: Option<NonZeroU32>,
    links: &mut Links,
) -> Result<()> {
    let program =
        object.progs_mut().find(|program| program.name() == name).context("no such program")?;
    let options = libbpf_rs::UprobeMultiOpts {
        offsets: points.iter().map(|point| point.file_offset as usize).collect(),
        cookies: points.iter().map(|point| point.cookie.to_bits()).collect(),
        retprobe: name == RETURN_PROGRAM,
        session: name == SESSION_PROGRAM,
        ..Default::default()
    };
    let pid = pid.map_or(-1, |pid| pid.get().cast_signed());
    let link = program.attach_uprobe_multi_with_opts(pid, sys::descriptor_path(file), "", options);
    links.push(link.context("cannot make a multi-uprobe link")?);
    Ok(())
}

fn attach_classic(
    object: &mut Ebpf,
    name: &str,
    file: &File,
    points: &[AttachPoint],
    pid: Option<NonZeroU32>,
    links: &mut Links,
) -> Result<()> {
    let program: &mut UProbe = object.program_mut(name).context("no such program")?.try_into()?;
    if program.fd().is_err() {
        program.load().with_context(|| format!("cannot load the program {name}"))?;
    }
    let scope = pid.map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
    for point in points {
        let point = UProbeAttachPoint {
            location: point.file_offset.into(),
            cookie: Some(point.cookie.to_bits()),
        };
        let id = program
            .attach(point, sys::descriptor_path(file), scope)
            .context("cannot attach a uprobe")?;
        links.push(program.take_link(id)?);
    }
    Ok(())
}
