//! Decides which files get probes, and on which functions: those in the tables of traced calls, and
//! those of the custom metrics.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use agent_common::communicator::Layout;
use agent_common::cookie::{ABSENT, Cookie, shape};
use anyhow::{Context as _, Result, ensure};
use warpwatch_model::cuda::{
    Api, DRIVER, FIRST_CUSTOM_API, TRACED_LIBRARIES, TracedLibrary, mapped_file_name,
};
use warpwatch_model::custom_metric::{CustomKind, CustomMetric};
use warpwatch_model::probes::ResultsMode;
use warpwatch_model::text;

use crate::communicator_layout::{self, SYMBOL_PREFIX};
use crate::elf::{self, Exports};
use crate::function::TracedFunction;
use crate::library_file::open_regular;
use crate::probe_sites::MAX_CODE_BYTES;
use crate::ranges::sites::{self, RangeSites};

pub fn is_driver(path: &[u8]) -> bool {
    DRIVER.has_path(path)
}

pub struct Targets {
    /// The symbol and the cookie of each traced call.
    table: Vec<(String, Cookie)>,
    results: ResultsMode,
    custom: &'static [CustomMetric],
    /// The files that `--libnccl` names.
    named_nccl: Vec<PathBuf>,
    /// The files that `--libtorch` names.
    named_torch: Vec<PathBuf>,
}

impl Targets {
    pub fn new(results: ResultsMode, custom: &'static [CustomMetric]) -> Self {
        Self {
            table: Api::exports(results).collect(),
            results,
            custom,
            named_nccl: Vec::new(),
            named_torch: Vec::new(),
        }
    }

    pub fn with_named(self, named_nccl: Vec<PathBuf>, named_torch: Vec<PathBuf>) -> Self {
        Self { named_nccl, named_torch, ..self }
    }

    fn is_libtorch(&self, path: &[u8]) -> bool {
        sites::is_libtorch(path)
            || self.named_torch.iter().any(|named| named.as_os_str().as_bytes() == path)
    }

    /// This is `None` unless the file is a copy of libtorch.
    pub fn range_sites(&self, file: &File, path: &[u8]) -> Option<RangeSites> {
        self.is_libtorch(path).then(|| RangeSites::of(file))
    }

    /// Returns a test of whether a mapped file has the name of a library that is traced. It borrows
    /// nothing, so another thread can run it.
    pub fn name_filter(&self) -> impl Fn(&[u8]) -> bool + Copy + Send + use<> {
        let Self { results, custom, .. } = *self;
        move |path| {
            let name = mapped_file_name(path);
            let is_traced =
                |library: &&TracedLibrary| !library.needs_results || results != ResultsMode::None;
            TRACED_LIBRARIES.iter().filter(is_traced).any(|library| library.has_file_name(name))
                || custom.iter().any(|metric| metric.matches_file_name(name))
                || sites::is_libtorch(path)
        }
    }

    /// The libraries that `--libnccl`, `--libtorch` and custom metrics name by a path. None is a libcuda for that.
    pub fn other_named_paths(&self) -> impl Iterator<Item = &Path> {
        let custom = self.custom.iter().filter_map(CustomMetric::path);
        custom.chain(self.named_nccl.iter().chain(&self.named_torch).map(PathBuf::as_path))
    }

    /// A function in the table is listed once, even if several of its symbols share an address.
    pub fn functions(&self, file: &File, path: &[u8]) -> Result<Vec<TracedFunction>> {
        let is_for_this_file = |metric: &CustomMetric| match metric.path() {
            Some(named) => {
                named.as_os_str().as_bytes() == path
                    || open_regular(named)
                        .is_ok_and(|named| crate::same_file::is_same_file(&named, file))
            }
            None => metric.matches_file_name(mapped_file_name(path)),
        };
        let custom: Vec<_> = self
            .custom
            .iter()
            .zip(FIRST_CUSTOM_API..)
            .filter(|(metric, _)| is_for_this_file(metric))
            .collect();
        // A framework that has NCCL in it may export the driver's names too, as stubs that call it.
        let is_libtorch = self.is_libtorch(path);
        let is_nccl = !is_driver(path) && !is_libtorch && communicator_layout::has_nccl(file);
        let names = self.table.iter().map(|(name, _)| name).filter(|_| !is_nccl && !is_libtorch);
        let names = names.chain(custom.iter().map(|(metric, _)| &metric.symbol));
        let exports = elf::exports(file, &names.map(String::as_str).collect())?;

        let function = |name: &String, cookie| {
            Some(TracedFunction { sites: exports.sites.get(name)?.clone(), cookie })
        };
        let mut functions = if is_nccl {
            self.nccl_functions(file)?
        } else if exports.is_go {
            Vec::new()
        } else {
            self.table.iter().filter_map(|(name, cookie)| function(name, *cookie)).collect()
        };
        let mut used_offsets = HashSet::new();
        functions.retain(|found| used_offsets.insert(found.sites.start.file_offset));
        add_communicator_layout(&mut functions, file, path);
        for (metric, api) in custom {
            let refusal = check_symbol(metric, &exports).err().or_else(|| {
                (metric.kind == CustomKind::Duration && self.results == ResultsMode::None)
                    .then(|| "return probes are off".to_owned())
            });
            match refusal {
                Some(why) => log::warn!(
                    "custom metric {} is not taken in {}: {why}",
                    metric.name,
                    text::label(path)
                ),
                None => functions.extend(function(&metric.symbol, custom_cookie(metric, api))),
            }
        }
        ensure!(
            is_libtorch || !functions.is_empty(),
            "it exports none of the calls that are traced"
        );
        Ok(functions)
    }

    /// NCCL's calls in the file, hidden ones included. None has a return probe, so Go is no obstacle.
    fn nccl_functions(&self, file: &File) -> Result<Vec<TracedFunction>> {
        let rows = self.table.iter().filter(|(name, _)| name.starts_with(SYMBOL_PREFIX));
        let names = rows.clone().map(|(name, _)| name.as_str()).collect();
        let found = elf::search(file, SYMBOL_PREFIX, &names, MAX_CODE_BYTES)?;
        let function = |(name, cookie): &(String, Cookie)| {
            Some(TracedFunction { sites: found.get(name.as_str())?.sites(), cookie: *cookie })
        };
        Ok(rows.filter_map(function).collect())
    }
}

/// Tells the probes on NCCL's operations where this file's communicators have their identity.
fn add_communicator_layout(functions: &mut [TracedFunction], file: &File, path: &[u8]) {
    let is_operation = |function: &TracedFunction| function.cookie.shape == shape::COMMUNICATION;
    if !functions.iter().any(is_operation) {
        return;
    }
    let layout = communicator_layout::learn(file).and_then(|learned| {
        let hash_offset = learned.rank_offset.saturating_sub(8);
        Layout::new(hash_offset, learned.has_magic).context("its hash is out of the probes' reach")
    });
    match layout {
        Ok(layout) => {
            for function in functions.iter_mut().filter(|function| is_operation(function)) {
                function.cookie = function.cookie.with_layout(layout);
            }
        }
        Err(why) => {
            log::warn!("the communicators of {} have no identity: {why:#}", text::label(path))
        }
    }
}

/// Says for `doctor` how many functions of this file would be traced.
pub fn describe_library(path: &Path) -> Result<String> {
    let points = open_regular(path)
        .and_then(|file| Targets::new(ResultsMode::All, &[]).functions(&file, b""));
    let points =
        points.map_err(|error| error.context(format!("cannot trace {}", path.display())))?;
    Ok(format!("{} has {} functions to trace", path.display(), points.len()))
}

fn custom_cookie(metric: &CustomMetric, api: u8) -> Cookie {
    Cookie {
        api,
        shape: shape::INTEGER,
        direction: metric.argument_type as u8,
        flags: if metric.kind == CustomKind::Duration {
            Cookie::AWAITS_RETURN | Cookie::SPAN
        } else {
            0
        },
        operands: [metric.argument.unwrap_or(ABSENT), ABSENT, ABSENT],
        ..Cookie::PLAIN
    }
}

fn check_symbol(metric: &CustomMetric, exports: &Exports) -> Result<(), String> {
    if metric.kind == CustomKind::Duration && exports.is_go {
        return Err("the library has Go code, which a return probe would crash".to_owned());
    }
    if !exports.sites.contains_key(&metric.symbol) {
        return Err(format!("the library exports no function {:?}", metric.symbol));
    }
    Ok(())
}

/// Checks a custom metric against its library, if that is named by a path and is there already.
pub fn check_custom_library(metric: &CustomMetric) -> Result<(), String> {
    let Some(path) = metric.path().filter(|path| path.exists()) else { return Ok(()) };
    let exports =
        open_regular(path).and_then(|file| elf::exports(&file, &[metric.symbol.as_str()].into()));
    check_symbol(
        metric,
        &exports.map_err(|error| format!("cannot read {}: {error:#}", path.display()))?,
    )
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt as _;

    use super::*;

    fn first_bytes(library: &Path) -> Vec<u8> {
        let file = File::open(library).unwrap();
        let points = Targets::new(ResultsMode::All, &[]).functions(&file, b"").unwrap();
        assert_eq!(
            points.len(),
            Api::exports(ResultsMode::All).filter(|(name, _)| name.starts_with("cu")).count()
        );
        let byte_at = |function: &TracedFunction| {
            let mut byte = [0];
            file.read_exact_at(&mut byte, function.session().file_offset).unwrap();
            byte[0]
        };
        points.iter().map(byte_at).collect()
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn every_probe_lands_on_an_instruction_that_the_kernel_emulates() {
        assert!(first_bytes(&sim::libcuda()).iter().all(|byte| matches!(byte, 0x74 | 0x0f)));
        assert!(first_bytes(&sim::libcuda_with_push_prologue()).iter().all(|byte| *byte == 0x55));
    }

    #[test]
    fn another_library_is_refused_with_the_reason() {
        let refusal =
            Targets::new(ResultsMode::All, &[]).functions(&File::open(sim::nvml()).unwrap(), b"");
        assert!(refusal.unwrap_err().to_string().contains("exports none"));
    }

    #[test]
    fn libraries_with_similar_names_are_not_wanted() {
        let is_wanted =
            |path: &str| Targets::new(ResultsMode::All, &[]).name_filter()(path.as_bytes());
        for path in [
            "/a b/libcuda.so.1",
            "/libcuda.so.595.45.04 (deleted)",
            "/memfd:libcuda (deleted)",
            "/libnvrtc-1a2b.so.12",
        ] {
            assert!(is_wanted(path), "{path}");
        }
        for path in [
            "/libcudart.so.12",
            "/libcudadebugger.so.1",
            "/libcuda.so.1/libc.so",
            "/libnvrtc-builtins.so",
        ] {
            assert!(!is_wanted(path), "{path}");
        }
    }
}
