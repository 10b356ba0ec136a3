//! Checks argument positions, struct offsets and error names against NVIDIA's headers.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

use agent_common::cookie::{ABSENT, shape};
use agent_common::event::{STREAM_PER_THREAD, direction};
use agent_common::layout::{self, batch_op, launch_config, memory_type, properties};
use sim::Outside;
use warpwatch_model::cuda::{Api, DRIVER, Effect, NCCL_TYPE_BYTES};
use warpwatch_model::probes::ResultsMode;

use super::exports;

/// Runs the C compiler on `source` after NVIDIA's headers, and returns its output.
fn compile(mode: &str, source: &str) -> String {
    let mut compiler = Command::new("cc")
        .args(mode.split(' '))
        .args(["-D__CUDA_API_VERSION_INTERNAL", "-I"])
        .arg(Outside::Headers.path())
        .args(["-DNVJITLINK_NO_INLINE", "-include", "cuda.h", "-include", "nvrtc.h"])
        .args(["-include", "nvJitLink.h", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Returns the type and name of each of a function's parameters, in lower case.
fn parameters(header: &str, symbol: &str) -> Vec<String> {
    let (_, rest) = [' ', '\n']
        .iter()
        .find_map(|before| header.split_once(&format!("{before}{symbol}(")))
        .unwrap_or_else(|| panic!("the headers lack {symbol}"));
    let list = rest.split_once(')').unwrap().0;
    list.split(',').map(|parameter| parameter.trim().to_lowercase().replace("* ", " *")).collect()
}

/// Returns the text that each operand's parameter has to contain, given the meaning that the engine
/// gives it. `|` separates alternatives.
fn operand_types(api: &Api) -> [&'static str; 3] {
    const NONE: &str = "no operand";
    const ADDRESS: &str = "cudeviceptr |void *";
    const SIZE: &str = "size_t bytesize|size_t size";
    const HANDLE: &str = "cumemgenericallocationhandle ";
    const CONTEXT: &str = "cucontext |cugreenctx ";
    const DEVICE: &str = "cudevice dev";
    const CODE: &str = "cumodule |culibrary ";
    const PROGRAM: &str = "culinkstate |nvrtcprogram |nvjitlinkhandle ";
    use Effect as E;
    match api.effect {
        E::None | E::DestroyContext => [CONTEXT, NONE, NONE],
        E::Allocate | E::AllocateFromPool | E::Free | E::Unmap => [ADDRESS, SIZE, "cumemorypool "],
        E::AllocatePitched => [ADDRESS, "size_t *ppitch", "size_t height"],
        E::CreatePhysical => [HANDLE, SIZE, "cumemallocationprop *"],
        E::RetainPhysical | E::ImportPhysical | E::ReleasePhysical => [HANDLE, NONE, NONE],
        E::Map => [ADDRESS, SIZE, HANDLE],
        E::CreatePool | E::FindPool | E::DestroyPool => {
            ["cumemorypool ", DEVICE, "cumempoolprops *"]
        }
        E::Uuid => ["cuuuid *", NONE, DEVICE],
        E::CreateContext | E::RetainPrimary => [CONTEXT, DEVICE, NONE],
        E::ReleasePrimary | E::ResetPrimary => [DEVICE, NONE, NONE],
        E::AliasContext => [CONTEXT, "cugreenctx ", NONE],
        E::CreateStream => ["custream *", CONTEXT, NONE],
        E::RecordEvent | E::WaitForEvent => ["cuevent ", NONE, NONE],
        E::NameKernel => ["cufunction *|cukernel *", CODE, "char *name"],
        E::AliasKernel => ["cufunction *", "cukernel ", NONE],
        E::AliasModule | E::Unload => [CODE, "culibrary ", NONE],
        E::NameProgram | E::AddToLink | E::Compile | E::ResetCompilation => {
            [PROGRAM, NONE, "char *name"]
        }
        E::DestroyCommunicator => ["ncclcomm_t comm", NONE, NONE],
        E::CreateCommunicator
        | E::ObtainUntrackedMemory
        | E::DestroyStream
        | E::BeginCapture
        | E::EndCapture => [NONE; 3],
    }
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn argument_positions_match_cuda_h() {
    let header = compile("-E", "").replace(" (", "(");
    let is_declared = |name: &str| !name.starts_with("__") && !name.starts_with("nccl");
    for (name, cookie) in Api::exports(ResultsMode::All).filter(|(name, _)| is_declared(name)) {
        let parameters = parameters(&header, &name);
        let stream = parameters
            .iter()
            .position(|parameter| parameter.starts_with("custream ") && !parameter.contains('*'));
        assert_eq!(stream.map_or(ABSENT, |position| position as u8), cookie.stream, "{name}");

        let [first, second, third] = cookie.operands;
        let fixed = |words: &[&'static str]| (0..).zip(words.iter().copied()).collect::<Vec<_>>();
        let expected = match cookie.shape {
            shape::HANDLE => vec![(first, "cufunction |cugraphexec ")],
            shape::LAUNCH => fixed(&[
                "cufunction ",
                "int griddimx",
                "int griddimy",
                "int griddimz",
                "int blockdimx",
                "int blockdimy",
                "int blockdimz",
                "int sharedmembytes",
            ]),
            shape::LAUNCH_CONFIG => fixed(&["culaunchconfig *", "cufunction "]),
            shape::COPY => vec![
                (first, "ptr dst|*dsthost"),
                (second, "ptr src|*srchost"),
                (third, "size_t bytecount|size_t size"),
            ],
            shape::COPY_2D => vec![(first, "cuda_memcpy2d *")],
            shape::COPY_3D => vec![(first, "cuda_memcpy3d *|cuda_memcpy3d_peer *")],
            shape::COPY_BATCH => vec![(first, "size_t *sizes"), (second, "size_t count")],
            shape::COPY_3D_BATCH => {
                vec![(first, "cuda_memcpy3d_batch_op *"), (second, "size_t numops")]
            }
            _ => {
                let operands =
                    cookie.operands.into_iter().zip(operand_types(Api::get(cookie.api).unwrap()));
                let is_output = first != ABSENT && parameters[usize::from(first)].contains('*');
                let takes_pointer = name.contains("Host") && cookie.shape == shape::VALUES;
                assert_eq!(is_output && !takes_pointer, cookie.shape >= shape::OUTPUT, "{name}");
                operands.collect()
            }
        };
        for (position, choices) in expected.into_iter().filter(|(position, _)| *position != ABSENT)
        {
            let found = &parameters[usize::from(position)];
            assert!(
                choices.split('|').any(|words| found.contains(words)),
                "{name}: argument {position} is {found}"
            );
        }
    }
}

fn nccl_header() -> String {
    std::fs::read_to_string(Outside::Nccl.path().with_file_name("../include/nccl.h")).unwrap()
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn nccls_table_has_every_operation_and_creation_with_the_positions_in_nccl_h() {
    let (header, exported) = (nccl_header(), exports(Outside::Nccl));
    let traced: HashMap<_, _> =
        Api::exports(ResultsMode::All).filter(|(name, _)| name.starts_with("nccl")).collect();
    let declared = |name: &str| {
        let at = ["ncclResult_t ", "ncclResult_t  "]
            .iter()
            .find_map(|result| header.find(&format!("{result}{name}(")))?;
        Some(parameters(&header[at..], name))
    };
    for name in exported.iter().filter(|name| name.starts_with("nccl")) {
        let all = declared(name).unwrap_or_default().join(",");
        let is_operation =
            all.contains("buff,") && all.contains("count,") && all.contains("cudastream_t");
        let is_creation = all.contains("ncclcomm_t *");
        let calls_another = name == "ncclBcast";
        let is_one_sided = name == "ncclPutSignal";
        let is_wanted = (is_operation || is_creation) && !calls_another && !is_one_sided;
        assert!(!is_wanted || traced.contains_key(name), "{name} is not traced");
    }

    for (name, cookie) in &traced {
        assert!(exported.contains(name), "{name}");
        let (api, parameters) = (Api::get(cookie.api).unwrap(), declared(name).unwrap());
        let position = |words: &[&str]| {
            let has_one = |parameter: &String| words.iter().any(|word| parameter.contains(word));
            parameters.iter().position(has_one).map_or(ABSENT, |position| position as u8)
        };
        let communicator = position(&["ncclcomm_t comm"]);
        assert_eq!(cookie.stream, position(&["cudastream_t "]), "{name}");
        match api.effect {
            Effect::CreateCommunicator => {
                assert_ne!(position(&["ncclcomm_t *"]), ABSENT, "{name}");
                assert_eq!(cookie.operands, [ABSENT; 3], "{name}");
            }
            Effect::DestroyCommunicator => assert_eq!(cookie.operands[0], communicator, "{name}"),
            // These are the positions that the probe derives from the cookie.
            _ => {
                let count = if cookie.has_one_buffer() { 1 } else { 2 };
                let peer = if api.has_peer() { cookie.stream - 2 } else { ABSENT };
                let found = [
                    position(&["size_t "]),
                    position(&["nccldatatype_t "]),
                    position(&["int root", "int peer"]),
                    communicator,
                ];
                assert_eq!(found, [count, count + 1, peer, cookie.stream - 1], "{name}");
            }
        }
    }
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn the_sizes_of_nccls_types_are_those_in_their_names() {
    let header = nccl_header();
    let (_, types) = header.split_once("typedef enum { ncclInt8").unwrap();
    let types = format!("ncclInt8{}", types.split_once("ncclNumTypes").unwrap().0);
    let mut sizes = std::collections::BTreeMap::new();
    for (name, value) in types.split(',').filter_map(|entry| entry.split_once('=')) {
        let bits =
            name.split(|letter: char| !letter.is_ascii_digit()).find(|digits| !digits.is_empty());
        if let Some(bits) = bits {
            sizes.insert(value.trim().parse::<usize>().unwrap(), bits.parse::<u8>().unwrap() / 8);
        }
    }
    assert_eq!(Vec::from_iter(sizes), Vec::from_iter(NCCL_TYPE_BYTES.into_iter().enumerate()));
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn directions_match_the_parameter_names_in_cuda_h() {
    let header = compile("-E", "");
    for api in DRIVER.calls.iter().filter(|api| api.shape == shape::COPY) {
        let all = parameters(&header, api.symbol).join(",");
        let expected = match (all.contains("srchost"), all.contains("dsthost")) {
            (true, _) => direction::HOST_TO_DEVICE,
            (_, true) => direction::DEVICE_TO_HOST,
            _ if all.contains("srccontext") => direction::PEER,
            _ if all.contains("srcdevice") || all.contains("srcarray") => {
                direction::DEVICE_TO_DEVICE
            }
            _ => direction::UNKNOWN,
        };
        assert_eq!(api.direction, expected, "{}", api.symbol);
    }
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn offsets_and_constants_match_cuda_h() {
    // Each entry is a C expression and the value that the agent assumes for it.
    let mut assumptions: Vec<(String, u64)> = Vec::new();
    let mut fields = |of: &str, names: &str, start: u64, step: u64| {
        let offsets = (start..).step_by(step as usize);
        assumptions
            .extend(names.split(' ').map(|name| format!("offsetof({of}, {name})")).zip(offsets));
    };
    let geometry = "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes";
    fields("CUlaunchConfig", geometry, launch_config::GEOMETRY, 4);
    fields("CUlaunchConfig", "hStream", launch_config::STREAM, 8);
    for (name, pitched) in [
        ("CUDA_MEMCPY2D", layout::COPY_2D),
        ("CUDA_MEMCPY3D", layout::COPY_3D),
        ("CUDA_MEMCPY3D_PEER", layout::COPY_3D),
    ] {
        fields(name, "srcMemoryType", pitched.source_type, 4);
        fields(name, "dstMemoryType", pitched.destination_type, 4);
        fields(
            name,
            if pitched.has_depth { "WidthInBytes Height Depth" } else { "WidthInBytes Height" },
            pitched.extent,
            8,
        );
    }
    fields("CUDA_MEMCPY3D_BATCH_OP", "src.type", batch_op::SOURCE_TYPE, 4);
    fields("CUDA_MEMCPY3D_BATCH_OP", "dst.type", batch_op::DESTINATION_TYPE, 4);
    fields(
        "CUDA_MEMCPY3D_BATCH_OP",
        "extent.width extent.height extent.depth",
        batch_op::EXTENT,
        8,
    );
    for (name, allocation_type) in
        [("CUmemAllocationProp", "type"), ("CUmemPoolProps", "allocType")]
    {
        fields(name, allocation_type, properties::ALLOCATION_TYPE, 4);
        fields(name, "location.type location.id", properties::LOCATION, 4);
    }
    let constants = [
        ("CU_MEM_ALLOCATION_TYPE_MANAGED", properties::MANAGED.into()),
        ("CU_MEM_LOCATION_TYPE_DEVICE", properties::ON_DEVICE.into()),
        ("CU_MEM_LOCATION_TYPE_HOST", properties::ON_HOST[0].into()),
        ("CU_MEM_LOCATION_TYPE_HOST_NUMA", properties::ON_HOST[1].into()),
        ("CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT", properties::ON_HOST[2].into()),
        ("sizeof(CUDA_MEMCPY3D_BATCH_OP)", batch_op::SIZE),
        ("CU_MEMCPY_OPERAND_TYPE_POINTER", batch_op::POINTER.into()),
        ("CU_MEMORYTYPE_HOST", memory_type::HOST.into()),
        ("CU_MEMORYTYPE_DEVICE", memory_type::DEVICE.into()),
        ("CU_MEMORYTYPE_ARRAY", memory_type::ARRAY.into()),
        ("(size_t)CU_STREAM_PER_THREAD", STREAM_PER_THREAD),
    ];
    let errors = DRIVER.error_names.iter().map(|(code, name)| (*name, *code as u64));
    assumptions
        .extend(constants.into_iter().chain(errors).map(|(name, value)| (name.to_owned(), value)));

    let mut source = "#include <stddef.h>\n".to_owned();
    for (expression, value) in assumptions {
        writeln!(source, "_Static_assert({expression} == {value}, \"{expression}\");").unwrap();
    }
    compile("-fsyntax-only", &source);

    let header = compile("-E", "");
    let declared = header.lines().filter(|line| line.trim_start().starts_with("CUDA_ERROR_"));
    assert_eq!(declared.count(), DRIVER.error_names.len());
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn the_fatal_errors_are_those_that_cuda_h_calls_so() {
    let header = compile("-E -C", "");
    for (code, name) in DRIVER.error_names {
        let before = header.split(&format!("    {name} ")).next().unwrap();
        let comment = before.rsplit("/**").next().unwrap().replace('*', " ");
        let comment = comment.split_whitespace().collect::<Vec<_>>().join(" ");
        // The header does not say what follows an uncorrectable error, which ends a context too.
        let signs = ["terminated and relaunched", "cannot be used anymore", "an uncorrectable"];
        let is_fatal = signs.iter().any(|sign| comment.contains(sign));
        assert_eq!(warpwatch_model::cuda::fatal_error_cause(*code).is_some(), is_fatal, "{name}");
    }
}
