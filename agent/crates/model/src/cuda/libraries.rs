//! The one list of traced libraries, and the table of all their calls.

use agent_common::cookie::Cookie;

use super::api::{Api, ExportVariants, FIRST_CUSTOM_API};
use super::errors::DRIVER_ERRORS;
use super::symbols::{DRIVER_CALLS, NCCL_CALLS, NVJITLINK_CALLS, NVRTC_CALLS};
use crate::probes::ResultsMode;

/// An NVIDIA library whose calls get uprobes.
pub struct TracedLibrary {
    /// The names of the library's files start with this, as `libcuda.so.1` and `libcuda-1a2b.so.1`
    /// do.
    pub file_stem: &'static str,
    pub calls: &'static [Api],
    /// The names of the codes that its calls return, sorted by code.
    pub error_names: &'static [(i32, &'static str)],
    /// Whether its calls say nothing without their results, so that `--results none` skips it.
    pub needs_results: bool,
    /// Whether other libraries' names start with the stem, as `libnccl-net.so` does. Only the hash
    /// that a wheel adds may then follow it.
    pub has_plugins: bool,
}

/// The CUDA driver. Only its calls show that a process uses a GPU, and only their errors count.
pub const DRIVER: TracedLibrary = TracedLibrary {
    file_stem: "libcuda",
    calls: DRIVER_CALLS,
    error_names: DRIVER_ERRORS,
    needs_results: false,
    has_plugins: false,
};

pub const NCCL: TracedLibrary = TracedLibrary {
    file_stem: "libnccl",
    calls: NCCL_CALLS,
    error_names: &[],
    needs_results: false,
    has_plugins: true,
};

/// The driver has to come first.
pub const TRACED_LIBRARIES: &[TracedLibrary] = &[
    DRIVER,
    TracedLibrary {
        file_stem: "libnvrtc",
        calls: NVRTC_CALLS,
        error_names: &[],
        needs_results: true,
        has_plugins: false,
    },
    TracedLibrary {
        file_stem: "libnvJitLink",
        calls: NVJITLINK_CALLS,
        error_names: &[],
        needs_results: true,
        has_plugins: false,
    },
    NCCL,
];

/// The name of the file at a path in /proc/PID/maps.
pub fn mapped_file_name(path: &[u8]) -> &[u8] {
    let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    name.strip_prefix(b"memfd:").unwrap_or(name)
}

impl TracedLibrary {
    /// Whether a file with this name is a copy of the library. `libcudart.so.12` is not one of
    /// libcuda, and `libnvrtc-builtins.so` is not one of NVRTC.
    pub fn has_file_name(&self, name: &[u8]) -> bool {
        name.strip_prefix(self.file_stem.as_bytes()).is_some_and(|rest| {
            let added = rest.split(|byte| b". ".contains(byte)).next().unwrap_or_default();
            let adds_only_hash = added.iter().all(|byte| *byte == b'-' || byte.is_ascii_hexdigit());
            (adds_only_hash || !self.has_plugins)
                && !rest.first().is_some_and(u8::is_ascii_alphabetic)
                && !rest.starts_with(b"-builtins")
        })
    }

    /// As [`Self::has_file_name`], for a path in /proc/PID/maps.
    pub fn has_path(&self, path: &[u8]) -> bool {
        self.has_file_name(mapped_file_name(path))
    }

    /// The name of an error code, or its number if it has none.
    pub fn error_name(&self, code: i32) -> String {
        match self.error_names.binary_search_by_key(&code, |(code, _)| *code) {
            Ok(index) => self.error_names[index].1.to_owned(),
            Err(_) => code.to_string(),
        }
    }
}

const CALL_COUNT: usize = {
    let (mut count, mut library) = (0, 0);
    while library < TRACED_LIBRARIES.len() {
        count += TRACED_LIBRARIES[library].calls.len();
        library += 1;
    }
    assert!(count <= FIRST_CUSTOM_API as usize, "a cookie has one byte for the row");
    count
};

/// All libraries' calls in one array, which is made at compile time. An event's `api` field is an
/// index into it, so the hot path needs one bounds check to find a call's row.
static ALL_CALLS: [Api; CALL_COUNT] = {
    let mut all = [DRIVER.calls[0]; CALL_COUNT];
    let (mut library, mut first_row, mut row) = (0, 0, 0);
    while row < CALL_COUNT {
        let calls = TRACED_LIBRARIES[library].calls;
        if row - first_row < calls.len() {
            all[row] = Api { library, ..calls[row - first_row] };
            row += 1;
        } else {
            library += 1;
            first_row = row;
        }
    }
    all
};

impl Api {
    /// The row that an event's `api` field names.
    #[inline]
    pub fn get(index: u8) -> Option<&'static Self> {
        ALL_CALLS.get(usize::from(index))
    }

    /// The row with this [name](Self::name).
    pub fn with_name(name: &str) -> Option<&'static Self> {
        ALL_CALLS.iter().find(|row| row.name() == name)
    }

    pub fn library(&self) -> &'static TracedLibrary {
        &TRACED_LIBRARIES[self.library]
    }

    /// Whether the call is libcuda's, and so returns a `CUresult`.
    #[inline]
    pub fn is_driver_call(&self) -> bool {
        self.library == 0
    }

    /// Every exported name in the table, with the cookie to attach to it.
    pub fn exports(results: ResultsMode) -> impl Iterator<Item = (String, Cookie)> {
        ALL_CALLS.iter().zip(0..).flat_map(move |(row, api)| {
            let cookie = row.cookie(api, results);
            let per_thread = Cookie { flags: cookie.flags | Cookie::PER_THREAD_STREAM, ..cookie };
            let symbol = row.symbol;
            let variants = match row.variants {
                ExportVariants::None => Vec::new(),
                ExportVariants::Ptsz => vec![(format!("{symbol}_ptsz"), per_thread)],
                ExportVariants::Ptds => vec![(format!("{symbol}_ptds"), per_thread)],
                ExportVariants::Config => vec![(format!("{symbol}Config"), cookie)],
                ExportVariants::Versions => (120..150)
                    .map(|version| {
                        (format!("__{symbol}_{}_{}", version / 10, version % 10), cookie)
                    })
                    .collect(),
            };
            std::iter::once((symbol.to_owned(), cookie)).chain(variants)
        })
    }

    /// The row of a symbol, for tests that make up events.
    #[expect(clippy::expect_used, reason = "a misspelt symbol is a bug in the test")]
    pub fn index_of(symbol: &str) -> u8 {
        ALL_CALLS.iter().position(|row| row.symbol == symbol).expect("a traced symbol") as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_is_in_the_table_with_its_own_library() {
        for library in TRACED_LIBRARIES {
            assert!(library.error_names.is_sorted_by(|a, b| a.0 < b.0));
            for call in library.calls {
                let row = Api::get(Api::index_of(call.symbol)).unwrap();
                assert_eq!(row.library().file_stem, library.file_stem);
                assert_eq!(row.is_driver_call(), library.file_stem == DRIVER.file_stem);
            }
        }
    }

    #[test]
    fn nccl_is_told_from_its_plugins_by_name() {
        for name in ["libnccl.so", "libnccl.so.2.27.7 (deleted)", "libnccl-1a2b3c4d.so.2"] {
            assert!(NCCL.has_file_name(name.as_bytes()), "{name}");
        }
        for name in ["libnccl-net.so", "libnccl-net-ofi.so", "libnccl_tuner.so", "libnccld.so"] {
            assert!(!NCCL.has_file_name(name.as_bytes()), "{name}");
        }
    }

    #[test]
    fn nccls_calls_have_no_end_probe_in_any_mode_and_are_never_sampled() {
        for (name, cookie) in
            Api::exports(ResultsMode::All).chain(Api::exports(ResultsMode::Adaptive))
        {
            let api = Api::get(cookie.api).unwrap();
            assert_eq!(api.is_nccl_call(), name.starts_with("nccl"), "{name}");
            if api.is_nccl_call() {
                assert_eq!(cookie.flags & !Cookie::ORDERED, Cookie::STATEFUL, "{name}");
                assert!(api.is_on_hot_path() && !api.can_be_sampled(), "{name}");
            }
        }
    }

    #[test]
    fn an_error_has_its_name_or_else_its_number() {
        assert_eq!(DRIVER.error_name(2), "CUDA_ERROR_OUT_OF_MEMORY");
        assert_eq!(DRIVER.error_name(31337), "31337");
    }
}
