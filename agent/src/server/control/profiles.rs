//! The routes that start a profile and hand its parts to `warpwatch profile`.

use warpwatch_model::capture::{
    Capture, PartTrailer, ProfileEnding, ProfilePlan, RecordingPlan, RecordingRequest, Sample,
    SampleKind, SampleSubject,
};
use warpwatch_model::control::{
    PROFILE_FORMAT, ProfileFormat, ProfileRequest, ProfileRequestFormat, RecordingOpened,
};
use warpwatch_model::messages::{Answer, Query};
use warpwatch_model::process::ProcfsId;
use warpwatch_model::text;

use super::ControlServer;
use super::recordings::{RecordingIds, RecordingKind};
use super::request::{ControlError, ControlResult, ok_json, parse_duration, parse_json};
use crate::server::response::Response;

impl ControlServer {
    pub(super) async fn start_profile(&self, body: &[u8], caller_pid: u32) -> ControlResult {
        let ProfileRequestFormat { format: ProfileFormat(format) } = parse_json(body)?;
        if format != PROFILE_FORMAT {
            return Err(ControlError::bad_request(format!(
                "the agent (version {}) sends profiles in format {PROFILE_FORMAT}, and this \
                 command reads format {format}; use the agent's own warpwatch, or restart the \
                 agent after an upgrade",
                env!("CARGO_PKG_VERSION")
            )));
        }
        let request: ProfileRequest = parse_json(body)?;
        let RecordingIds { id, correlation_id } =
            RecordingIds::new(request.correlation_id.as_deref())?;
        let plan = RecordingPlan::Profile(ProfilePlan {
            duration: parse_duration("seconds", request.seconds)?,
            max_events: request.max_events,
            memory: request.memory,
            devices: request.devices,
            cpu: request.cpu,
        });
        let scope = self.resolve_scope(request.select, caller_pid).await?;
        let recording = RecordingRequest { id: id.clone(), correlation_id, scope, plan };
        let info = self.open_recording(RecordingKind::Profile, recording).await?;
        ok_json(&RecordingOpened::new(id, info, None))
    }

    /// Answers with what the profile has gathered since the last read, encoded with postcard.
    /// Its ranges follow as JSON, and after the last part so does the diagnosis.
    pub(super) async fn read_profile(&self, id: &str, ending: ProfileEnding) -> ControlResult {
        let query = Query::ReadProfile { id: text::label(id.as_bytes()), ending };
        let Answer::ProfilePart { mut part, sampled_processes } =
            self.ask_engine(query, RecordingKind::Profile, id).await?
        else {
            return Err(ControlError::engine_stuck());
        };
        if part.is_over {
            self.recordings_changed.notify_waiters();
            part.diagnosis = self.diagnose(&part.info).await;
        }
        let encode = move || {
            part.samples.extend(sample_cpu_and_memory(&sampled_processes));
            let mut bytes = postcard::to_stdvec(&part).ok()?;
            let Capture { diagnosis, ranges, .. } = *part;
            if diagnosis.is_some() || !ranges.is_empty() {
                serde_json::to_writer(&mut bytes, &PartTrailer { diagnosis, ranges }).ok()?;
            }
            Some(bytes)
        };
        let bytes = tokio::task::spawn_blocking(encode).await.ok().flatten();
        Ok(Response::new(bytes.ok_or_else(ControlError::engine_stuck)?.into()))
    }
}

/// Reads /proc, which the engine cannot do itself.
fn sample_cpu_and_memory(processes: &[ProcfsId]) -> Vec<Sample> {
    let time_ns = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let mut samples = Vec::new();
    for process in processes {
        let Some((cpu_seconds, bytes)) = warpwatch_host::process_load(*process) else { continue };
        let sample = |reading, value| Sample {
            time_ns,
            subject: SampleSubject::Process(process.pid),
            reading,
            value,
        };
        samples.push(sample(SampleKind::CpuTime, cpu_seconds));
        samples.push(sample(SampleKind::HostMemory, bytes as f64));
    }
    samples
}

#[cfg(test)]
mod tests {
    use warpwatch_model::capture::{
        GpuRef, Outcome, RangeSpan, RecordedProcess, RecordingInfo, Span, SpanDetail, SpanKind,
    };
    use warpwatch_model::workload::Workload;

    use super::*;

    /// Lists every variant of an enum. It stops compiling when the enum gains a variant.
    macro_rules! every_variant {
        ($enum:ident: $($variant:ident $(($value:expr))? $({ $($fields:tt)* })?),+) => {{
            let _ = |value: $enum| match value { $($enum::$variant { .. } => ()),+ };
            [$($enum::$variant $(($value))? $({ $($fields)* })?),+]
        }};
    }

    /// Neighbouring fields have different values, so that swapping two changes the bytes.
    fn capture_with_every_variant() -> Capture {
        let kinds = every_variant!(SpanKind: Launch, GraphLaunch, Captured, Copy, Memset, Allocate,
            Free, Wait, Load, Compile, Ioctl, Other, GpuKernel, GpuMemory);
        let outcomes =
            every_variant!(Outcome: ReturnNotSeen, Returned, Success, Error(9), Unfinished);
        let gpus = every_variant!(GpuRef: Ordinal(Some(200)), Uuid(10));
        let details = every_variant!(SpanDetail:
            None,
            Geometry { grid: [1, 2, 3], block: [4, 5, 6], shared_bytes: 7 },
            Transfer { direction: 200, bytes: Some(2), blocks_until_done: true, ends: [Some(3), None] },
            Memory { address: 1, bytes: 2, live_bytes: 3, context: 4 },
            ContextFreed { context: 1, live_bytes: 2 });
        let subjects = every_variant!(SampleSubject: Gpu("g".into()), Process(2));
        let readings = every_variant!(SampleKind: Utilization, Temperature, Power, DeviceMemory,
            CpuTime, HostMemory, Allocated);
        let spans = kinds.into_iter().enumerate().map(|(index, kind)| Span {
            kind,
            pid: 2,
            tid: 3,
            start_ns: 4,
            duration_ns: 5,
            start_is_guessed: true,
            outcome: outcomes[index % outcomes.len()],
            name: 6,
            api: 7,
            stream: 8,
            gpu_ref: gpus[index % gpus.len()],
            detail: details[index % details.len()],
        });
        let samples = readings.into_iter().zip(subjects.into_iter().cycle());
        let samples =
            samples.map(|(reading, subject)| Sample { time_ns: 9, subject, reading, value: 0.5 });
        let process = RecordedProcess {
            comm: "c".into(),
            workload: Workload {
                namespace: Some("n".into()),
                pod: Some("p".into()),
                container: Some("o".into()),
                slurm_job: Some("j".into()),
                unit: Some("u".into()),
            },
            gpus: [(Some(200), "g".into())].into(),
            has_exited: true,
        };
        Capture {
            info: RecordingInfo {
                hostname: "h".into(),
                correlation_id: "i".into(),
                start_ns: 300,
                end_ns: 400,
                processes: [(2, process)].into(),
                caveats: ["w".into()].into(),
            },
            names: vec!["k".into()],
            spans: spans.collect(),
            samples: samples.collect(),
            has_allocations: true,
            is_over: false,
            cut_short: Some("s".into()),
            has_all_gpu_work: false,
            diagnosis: None,
            ranges: vec![RangeSpan::default()],
        }
    }

    /// Released commands read these bytes. Do not change an entry: add one for a new number.
    const BYTES_BY_FORMAT: &[(u32, &str)] = &[(
        1,
        "01680169ac0290030102016301016e01017001016f01016a0101750101c801670101017701016b0e00020304\
         0501000607080001c80001020304050101060708010a0101020304050607020203040501020607080001c802\
         c80102010103000302030405010309060708010a0301020304040203040501040607080001c8040102050203\
         04050100060708010a00060203040501010607080001c8010102030405060707020304050102060708010a02\
         c801020101030008020304050103090607080001c8030102030409020304050104060708010a0401020a0203\
         040501000607080001c8000b020304050101060708010a01010203040506070c0203040501020607080001c8\
         02c80102010103000d02030405010309060708010a0301020304070900016700000000000000e03f09010201\
         000000000000e03f0900016702000000000000e03f09010203000000000000e03f0900016704000000000000\
         e03f09010205000000000000e03f0900016706000000000000e03f0100010173",
    )];

    #[test]
    fn a_change_of_layout_needs_a_new_format_number() {
        let bytes = postcard::to_stdvec(&capture_with_every_variant()).unwrap();
        let hex = warpwatch_analysis::trace::ids::hex(&bytes);
        assert_eq!(BYTES_BY_FORMAT.last(), Some(&(PROFILE_FORMAT, &*hex)));
    }

    #[test]
    fn a_released_command_reads_a_part_that_a_diagnosis_follows() {
        let mut bytes = postcard::to_stdvec(&capture_with_every_variant()).unwrap();
        bytes.extend(br#"{"findings":[]}"#);
        assert_eq!(postcard::from_bytes::<Capture>(&bytes).unwrap().cut_short.unwrap(), "s");
    }
}
