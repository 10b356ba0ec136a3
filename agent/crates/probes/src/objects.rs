//! Loads the two embedded probe objects. aya makes the maps; the multi object shares them.

use std::os::fd::AsFd as _;

use agent_common::maps::ProbeSettings;
use anyhow::{Context as _, Result, bail};
use aya::maps::Map;
use aya::programs::RawTracePoint;
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};

use crate::config::MapSizes;
use crate::links::Program;
use crate::raw::MapValue;

static CLASSIC: &[u8] = include_bytes_aligned!("../../../bpf/classic.o");
static MULTI: &[u8] = include_bytes_aligned!("../../../bpf/multi.o");

/// Each pair is a program's name and the tracepoint that it is attached to.
const TRACEPOINTS: [(&str, &str); 3] = [
    ("process_exit", "sched_process_exit"),
    ("process_exec", "sched_process_exec"),
    ("process_fork", "sched_process_fork"),
];

/// Makes the maps and attaches the tracepoints. The uprobe programs are loaded when first used.
pub fn load_classic(settings: &ProbeSettings, sizes: MapSizes) -> Result<Ebpf> {
    let log_level = log::max_level() as u8;
    let values = MapValue(*settings);
    let mut loader = EbpfLoader::new();
    for (name, entries) in sizes.by_map_name() {
        loader.map_max_entries(name, entries.try_into()?);
    }
    let mut object = loader
        .btf(None)
        .override_global("SETTINGS", &values, true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .map_max_entries("EVENTS", settings.ring_bytes)
        .load(CLASSIC)
        .context("cannot create the probes' maps")?;
    for (name, tracepoint) in TRACEPOINTS {
        let mut attach = || {
            let program: &mut RawTracePoint =
                object.program_mut(name).context("no such program")?.try_into()?;
            program.load()?;
            anyhow::Ok(program.attach(tracepoint)?)
        };
        attach().with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))?;
    }
    Ok(object)
}

/// Whether the session program is used. It needs Linux 6.13.
#[derive(Clone, Copy, PartialEq)]
pub enum SessionProbes {
    On,
    Off,
}

/// Loads the multi-uprobe programs, on the maps of the classic object.
pub fn load_multi(
    classic: &Ebpf,
    settings: &ProbeSettings,
    sessions: SessionProbes,
) -> Result<libbpf_rs::Object> {
    let mut object = libbpf_rs::ObjectBuilder::default().open_memory(MULTI)?;
    for mut map in object.maps_mut() {
        let name = map.name().to_string_lossy().into_owned();
        match classic.map(&name) {
            _ if name == ".rodata.settings" => {
                map.set_initial_value(bytemuck::bytes_of(settings))?
            }
            // Each object keeps its own copy of the other constants.
            _ if name.contains('.') => {}
            Some(
                Map::Array(shared)
                | Map::HashMap(shared)
                | Map::LruHashMap(shared)
                | Map::RingBuf(shared),
            ) => {
                map.reuse_fd(shared.fd().as_fd())?;
            }
            _ => bail!("the classic object has no map {name}"),
        }
    }
    for mut program in
        object.progs_mut().filter(|program| program.name() == Program::Session.name())
    {
        program.set_autoload(sessions == SessionProbes::On);
    }
    Ok(object.load()?)
}

/// The messages that the probes write through aya-log.
pub struct ProbeLog(aya_log::EbpfLogger<&'static dyn log::Log>);

impl ProbeLog {
    pub fn init(classic: &mut Ebpf) -> Result<Self> {
        Ok(Self(aya_log::EbpfLogger::init(classic).context("cannot read the probes' log")?))
    }

    pub fn write_to_log(&mut self) {
        self.0.flush();
    }
}

#[cfg(test)]
mod tests {
    use object::{Object as _, ObjectSection as _, ObjectSymbol as _};

    use super::*;

    const BPF_MAP_TYPE_RINGBUF: u32 = 27;

    fn suits_large_pages(bytes: u32) -> bool {
        bytes.is_power_of_two() && bytes >= 65_536
    }

    /// Some arm64 kernels have 64 KiB pages, and refuse a smaller ring.
    #[test]
    fn every_ring_in_the_objects_suits_64_kib_pages() {
        let multi = libbpf_rs::ObjectBuilder::default().open_memory(MULTI).unwrap();
        let rings = multi.maps().filter(|map| map.map_type() == libbpf_rs::MapType::RingBuf);
        let mut sizes: Vec<_> = rings.map(|map| map.max_entries()).collect();

        // The classic object adds legacy definitions: type, key size, value size, entries.
        let classic = object::File::parse(CLASSIC).unwrap();
        let section = classic.section_by_name("maps").unwrap();
        for symbol in
            classic.symbols().filter(|symbol| symbol.section_index() == Some(section.index()))
        {
            let definition = &section.data().unwrap()[symbol.address() as usize..][..16];
            let [kind, _, _, entries]: [u32; 4] = bytemuck::pod_read_unaligned(definition);
            if kind == BPF_MAP_TYPE_RINGBUF {
                sizes.push(entries);
            }
        }
        assert!(sizes.len() == 2 && sizes.iter().copied().all(suits_large_pages), "{sizes:?}");
    }
}
