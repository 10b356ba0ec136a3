//! Kernels whose names are read from their handles.

use anyhow::Result;
use warpwatch_model::handle_names::{DriverFile, FoundNames, HandleAnswer, HandleRequest};
use warpwatch_model::messages::Output;

use super::*;

const OLD: ProcessId = ProcessId { pid: 7, start_ns: 0 };
const NEW: ProcessId = ProcessId { pid: 8, start_ns: 2_000_000_000 };
const HANDLE: u64 = 0x7f00_0000_1000;
const HOST: u64 = 1;
const FAKE: u64 = 2;
const MISMATCHES: &str = "warpwatch_events_incomplete_total reason=handle_name_mismatch";

fn launches_of(kernel: &str) -> String {
    format!("gpu_kernel_launches_total kernel={kernel}")
}

impl Replay {
    fn with_two_jobs() -> Self {
        Self::with_jobs_of(Some(1000), Some(1000))
    }

    fn with_jobs_of(old: Option<u32>, new: Option<u32>) -> Self {
        let mut replay = Self::new();
        for (id, uid) in [(OLD, old), (NEW, new)] {
            replay.lifecycle(kind::START, id, "job");
            replay.identify_user(id, uid);
        }
        replay.poll(&[]);
        replay.pass_seconds(1);
        replay
    }

    fn identify_user(&mut self, id: ProcessId, uid: Option<u32>) {
        let info = ProcessInfo { uid, ..info(id, None) };
        self.engine.apply(Input::Identified(id, Some((info, None))));
    }

    fn launch_handle(&mut self, id: ProcessId, handle: u64) {
        self.succeed(id, "cuLaunchKernel", 0, &[handle]);
    }

    fn look_up(&mut self, id: ProcessId, name: &str) {
        let call = self.success(id, "cuModuleGetFunction", 0, &[HANDLE, 0xa0]);
        self.engine.observe(Event::Named(&call, name.as_bytes()));
    }

    fn requests(&mut self) -> Vec<HandleRequest> {
        self.end_turn_after(Duration::from_millis(1));
        let requests = self.engine.end_turn().into_iter().filter_map(|output| match output {
            Output::ReadHandles(request) => Some(request),
            _ => None,
        });
        requests.collect()
    }

    /// Answers that every handle has this name, in a process that maps the files with these inodes.
    fn answer(&mut self, request: &HandleRequest, name: Option<&str>, inodes: &[u64]) {
        let file = |inode: &u64| DriverFile {
            path: String::new(),
            device: 1,
            inode: *inode,
            modified_ns: 0,
        };
        let found = FoundNames {
            driver: inodes.iter().map(file).collect(),
            names: vec![name.map(str::to_owned); request.handles.len()],
        };
        let HandleRequest { process, asked_at, .. } = *request;
        self.engine.apply(Input::HandleNames(HandleAnswer {
            process,
            asked_at,
            found: Some(found),
        }));
    }

    fn answer_only_request(&mut self, name: Option<&str>, inodes: &[u64]) {
        let [request] = &self.requests()[..] else { panic!("not one request") };
        self.answer(request, name, inodes);
        self.end_turn_after(Duration::from_millis(1));
    }
}

#[test]
fn a_handle_is_read_once_and_even_its_first_launch_has_the_name() -> Result<()> {
    for (name, label) in [(Some("_ZN2at4gemmIfEEvv"), "at::gemm"), (None, "unknown")] {
        let mut replay = Replay::with_two_jobs();
        replay.launch_handle(OLD, HANDLE);
        replay.answer_only_request(name, &[HOST]);
        replay.launch_handle(OLD, HANDLE);
        assert!(replay.requests().is_empty());
        replay.page_now().expect(&launches_of(label), 2.0)?;
    }
    Ok(())
}

#[test]
fn without_an_answer_launches_count_in_time_and_the_request_is_repeated() -> Result<()> {
    let mut replay = Replay::with_two_jobs();
    replay.launch_handle(OLD, HANDLE);
    assert_eq!(replay.requests().len(), 1);
    replay.page().expect(&launches_of("unknown"), 1.0)?;
    replay.pass_seconds(2);
    replay.launch_handle(OLD, HANDLE);
    replay.page_now().expect(&launches_of("unknown"), 2.0)?;
    replay.answer_only_request(Some("gemm"), &[HOST]);
    replay.launch_handle(OLD, HANDLE);
    replay.page_now().expect(&launches_of("gemm"), 1.0)
}

#[test]
fn a_launch_that_joins_a_wait_late_has_the_whole_time_and_holds_no_earlier_one_back() -> Result<()>
{
    for (answered_after_ms, label) in [(140, "attention"), (160, "unknown")] {
        let mut replay = Replay::with_two_jobs();
        replay.launch_handle(OLD, HANDLE);
        let first = replay.requests();
        replay.pass(Duration::from_millis(145));
        replay.launch_handle(OLD, HANDLE + 16);
        replay.answer(&first[0], Some("gemm"), &[HOST]);
        let second = replay.requests();
        replay.pass(Duration::from_millis(answered_after_ms));
        replay.page_now().expect(&launches_of("gemm"), 1.0)?;
        replay.answer(&second[0], Some("attention"), &[HOST]);
        let page = replay.page_now();
        page.expect(&launches_of(label), 1.0)?;
        page.expect(LAUNCHES, 2.0)?;
    }
    Ok(())
}

#[test]
fn a_name_that_was_read_around_an_unload_or_an_exec_is_not_used() -> Result<()> {
    let changes: [fn(&mut Replay); 2] = [
        |replay| replay.succeed(OLD, "cuModuleUnload", 0, &[0xa0]),
        |replay| replay.lifecycle(kind::EXEC, OLD, "next"),
    ];
    for change in changes {
        let mut replay = Replay::with_two_jobs();
        replay.launch_handle(OLD, HANDLE);
        let requests = replay.requests();
        replay.answer(&requests[0], Some("successor"), &[HOST]);
        change(&mut replay);
        replay.page().expect(&launches_of("unknown"), 1.0)?;
        replay.launch_handle(OLD, HANDLE);
        replay.answer_only_request(Some("successor"), &[HOST]);
        replay.page().expect(&launches_of("successor"), 1.0)?;
    }
    Ok(())
}

#[test]
fn a_mismatch_ends_the_reading_for_its_own_driver_only() -> Result<()> {
    for (name, driver, is_ended) in [
        (Some("gemm"), &[HOST][..], false),
        (None, &[HOST], false),
        (Some("other"), &[FAKE], false),
        (Some("other"), &[HOST, FAKE], false),
        (Some("other"), &[HOST], true),
    ] {
        let mut replay = Replay::with_two_jobs();
        replay.launch_handle(OLD, HANDLE);
        replay.answer_only_request(Some("attention"), &[HOST]);
        replay.look_up(NEW, "gemm");
        replay.answer_only_request(name, driver);
        replay.pass(Duration::from_millis(1));
        replay.launch_handle(OLD, HANDLE);
        replay.launch_handle(NEW, HANDLE);
        assert!(replay.requests().is_empty());
        let page = replay.page();
        page.expect(&launches_of("attention"), if is_ended { 1.0 } else { 2.0 })?;
        page.expect(&launches_of("gemm"), 1.0)?;
        page.expect(MISMATCHES, f64::from(name == Some("other")))?;
    }
    Ok(())
}

#[test]
fn a_mismatch_leaves_another_user_its_names_until_its_own_check_fails() -> Result<()> {
    let mut replay = Replay::with_jobs_of(Some(1000), Some(1001));
    replay.look_up(NEW, "gemm");
    replay.answer_only_request(Some("other"), &[HOST]);
    replay.launch_handle(OLD, HANDLE + 16);
    replay.answer_only_request(Some("attention"), &[HOST]);
    replay.page().expect(&launches_of("attention"), 1.0)?;

    replay.look_up(OLD, "gemm");
    replay.answer_only_request(Some("other"), &[HOST]);
    replay.launch_handle(OLD, HANDLE + 16);
    let page = replay.page();
    page.expect(&launches_of("unknown"), 1.0)?;
    page.expect(MISMATCHES, 2.0)
}

#[test]
fn a_mismatch_of_an_unknown_user_spreads_only_once_both_users_are_known() -> Result<()> {
    for [first, second] in [[OLD, NEW], [NEW, OLD]] {
        let mut replay = Replay::with_jobs_of(None, None);
        replay.look_up(NEW, "gemm");
        replay.answer_only_request(Some("other"), &[HOST]);
        replay.launch_handle(OLD, HANDLE);
        replay.answer_only_request(Some("attention"), &[HOST]);
        for id in [first, second] {
            replay.identify_user(id, Some(1000));
            replay.end_turn_after(Duration::from_millis(1));
            replay.end_turn_after(Duration::from_millis(1));
            replay.launch_handle(OLD, HANDLE);
        }
        let page = replay.page();
        page.expect(&launches_of("attention"), 2.0)?;
        page.expect(&launches_of("unknown"), 1.0)?;
        page.expect(MISMATCHES, 1.0)?;
    }
    Ok(())
}

#[test]
fn a_process_with_endless_handles_delays_no_other() -> Result<()> {
    let mut replay = Replay::with_two_jobs();
    (0..10_000).for_each(|n| replay.launch_handle(NEW, HANDLE + 16 * n));
    replay.launch_handle(OLD, HANDLE);
    let mut sizes: Vec<_> = replay.requests().iter().map(|request| request.handles.len()).collect();
    sizes.sort();
    assert_eq!(sizes, [1, 256]);
    assert!(replay.requests().is_empty());
    let page = replay.page();
    page.expect(LAUNCHES, 10_001.0)?;
    page.expect("warpwatch_events_incomplete_total reason=driver_table_full", 10_000.0 - 8192.0)
}
