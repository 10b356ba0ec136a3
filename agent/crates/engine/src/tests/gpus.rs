//! Which GPU a call counts on.

use anyhow::Result;
use warpwatch_model::process::GpuVisibility;

use super::*;

const JOB: ProcessId = ProcessId { pid: 7, start_ns: 2_000_000_000 };

/// A job that was started with this `CUDA_VISIBLE_DEVICES` among four GPUs, a to d. It opens one
/// ordinal for each GPU that NVML lists it on, and launches 1 time on the first and 10 on the second.
fn page_of_launches(visible: &str, models: &str, listed_on: &[&str]) -> Page {
    page_after_environment_delay(visible, models, listed_on, Duration::ZERO)
}

fn page_after_environment_delay(
    visible: &str,
    models: &str,
    listed_on: &[&str],
    delay: Duration,
) -> Page {
    let mut replay = Replay::new();
    let installed = ('a'..='d').zip(models.chars()).map(|(name, model)| DeviceIdentity {
        uuid: Some(format!("GPU-{name}")),
        pci_address: Some(format!("0000:{name}0:00.0")),
        model: Some(model.to_string()),
        ..DeviceIdentity::default()
    });
    replay.read(
        Source::NVML,
        installed.map(|gpu| Device::without_readings(gpu, DeviceCondition::Up)).collect(),
    );
    replay.lifecycle(kind::START, JOB, "train");
    let visibility =
        GpuVisibility { visible_devices: Some(visible.to_owned()), pci_order: false, minors: None };
    let on_time = delay.is_zero().then(|| visibility.clone());
    if on_time.is_none() {
        replay.engine.apply(Input::VisibilityDelayed(JOB));
    }
    replay.engine.apply(Input::Identified(JOB, Some((info(JOB, None), on_time))));
    for ordinal in 0..listed_on.len() as u64 {
        let context = 0xc0 + ordinal;
        replay.succeed(JOB, "cuDevicePrimaryCtxRetain", 0, &[context, ordinal]);
        for _ in 0..10_u32.pow(ordinal as u32) {
            replay.succeed(JOB, "cuLaunchKernel", context, &[]);
        }
    }
    let placement = |uuid: &&str| ProcessPlacement {
        process: JOB.procfs_id(),
        uuid: Some((*uuid).to_owned()),
        gpu_instance: None,
    };
    let placements = listed_on.iter().map(placement).collect();
    replay.engine.apply(Input::Placements { polled_at: replay.now, placements, unlisted: vec![] });
    if !delay.is_zero() {
        replay.pass(delay);
        replay.engine.apply(Input::LateVisibility(JOB, Some(visibility)));
    }
    replay.page()
}

#[test]
fn calls_wait_for_an_environment_that_is_slow_to_read_but_not_for_long() -> Result<()> {
    let page_after = |milliseconds| {
        page_after_environment_delay(
            "2,0",
            "xxxx",
            &["GPU-a", "GPU-c"],
            Duration::from_millis(milliseconds),
        )
    };
    page_after(100).expect(&format!("{LAUNCHES} uuid=GPU-a"), 10.0)?;
    page_after(200).expect(&format!("{LAUNCHES} uuid=unknown"), 11.0)
}

#[test]
fn nvml_beats_the_environment() -> Result<()> {
    page_of_launches("0", "xxxx", &["GPU-b"]).expect(&format!("{LAUNCHES} uuid=GPU-b"), 1.0)
}

#[test]
fn the_environment_orders_the_gpus_that_nvml_lists() -> Result<()> {
    let page = page_of_launches("2,0", "xxxx", &["GPU-a", "GPU-c"]);
    page.expect(&format!("{LAUNCHES} uuid=GPU-c"), 1.0)?;
    page.expect(&format!("{LAUNCHES} uuid=GPU-a"), 10.0)
}

#[test]
fn an_environment_that_is_contradicted_or_ambiguous_names_no_gpu() -> Result<()> {
    for (visible, models) in [("0,1", "xxxx"), ("2,0", "xxyy"), ("2", "xxxx")] {
        let page = page_of_launches(visible, models, &["GPU-a", "GPU-c"]);
        page.expect(&format!("{LAUNCHES} uuid=unknown"), 11.0)?;
    }
    Ok(())
}

#[test]
fn a_gpu_that_gives_no_list_does_not_move_its_processes_to_another() -> Result<()> {
    let mut replay = Replay::new();
    replay.start(JOB, "train", None);
    replay.poll(&[(JOB, "GPU-a"), (JOB, "GPU-b")]);
    let placements = vec![ProcessPlacement {
        process: JOB.procfs_id(),
        uuid: Some("GPU-a".to_owned()),
        gpu_instance: None,
    }];
    let unlisted = vec!["GPU-b".to_owned()];
    replay.engine.apply(Input::Placements { polled_at: replay.now, placements, unlisted });
    replay.launch(JOB, 1);
    replay.page().expect(&format!("{LAUNCHES} uuid=unknown"), 1.0)
}
