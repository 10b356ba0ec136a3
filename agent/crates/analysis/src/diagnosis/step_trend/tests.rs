//! Jobs with short and long steps, which the trend reads as often as the diagnosis would.

use super::*;
use crate::Diagnoser;

const HOUR: f64 = 3600.0;
const STEP_LENGTHS: [f64; 5] = [0.01, 0.4, 3.0, 7.0, 30.0];

/// Returns each slowdown with the times at which it opened and closed. `step` gets the time and the
/// step's number, and gives its length.
fn play(seconds: f64, mut step: impl FnMut(f64, u64) -> f64) -> Vec<(Slowdown, f64, Option<f64>)> {
    let mut reading = StepReading { at: Duration::ZERO, totals: Default::default(), launches: 0 };
    let mut trend = StepTrend::new(reading);
    let mut slowdowns: Vec<(Slowdown, f64, Option<f64>)> = Vec::new();
    while reading.at.as_secs_f64() < seconds {
        let totals = reading.totals;
        let length = Duration::from_secs_f64(step(totals.step_time.as_secs_f64(), totals.steps));
        while reading.at < totals.step_time + length {
            trend.update(reading);
            let now = reading.at.as_secs_f64();
            match (trend.slowdown, slowdowns.last_mut().filter(|last| last.2.is_none())) {
                (Some(slowdown), None) => slowdowns.push((slowdown, now, None)),
                (None, Some(open)) => open.2 = Some(now),
                _ => {}
            }
            reading.at += Diagnoser::INTERVAL;
        }
        reading.totals.step_time += length;
        reading.totals.steps += 1;
        reading.totals.timed_steps += 1;
    }
    slowdowns
}

/// Returns numbers from -1 to 1 that are the same in each run.
fn noise(mut state: u64) -> impl FnMut() -> f64 {
    move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 40) as f64 / f64::from(1 << 23) - 1.0
    }
}

#[test]
fn steps_that_take_30_percent_longer_are_found_once_and_until_they_recover() {
    for usual in STEP_LENGTHS {
        let mut noise = noise(1);
        let found = play(3.0 * HOUR, |now, _| {
            let factor = if (HOUR..2.0 * HOUR).contains(&now) { 1.3 } else { 1.0 };
            usual * factor * (1.0 + 0.03 * noise())
        });
        let [(slowdown, opened, Some(closed))] = found[..] else { panic!("{usual}: {found:?}") };
        let delay = if usual < 1.0 { 110.0 } else { 30.0 * usual + 100.0 };
        assert!(opened - HOUR <= delay && closed - 2.0 * HOUR <= delay, "{usual}: {found:?}");
        assert!((slowdown.before.seconds / usual - 1.0).abs() < 0.03, "{found:?}");
        assert!((slowdown.after.seconds / usual - 1.3).abs() < 0.04, "{found:?}");
    }
}

#[test]
fn a_drift_of_3_percent_an_hour_is_found() {
    for usual in [0.1, 30.0] {
        let found = play(9.0 * HOUR, |now, _| usual * (1.0 + 0.03 * now / HOUR));
        let [(_, opened, None)] = found[..] else { panic!("{usual}: {found:?}") };
        assert!((6.6 * HOUR..7.2 * HOUR).contains(&opened), "{found:?}");
    }
}

#[test]
fn a_slowdown_beside_checkpoints_and_heavy_jitter_is_still_found() {
    let mut noise = noise(2);
    let found = play(HOUR, |now, number| match number % 200 {
        0 => 40.0,
        _ => (if now < HOUR / 2.0 { 0.4 } else { 0.8 }) * (1.0 + 0.5 * noise()),
    });
    assert!(matches!(found[..], [(_, opened, None)] if opened > HOUR / 2.0), "{found:?}");
}

#[test]
fn slower_steps_are_the_normal_ones_after_a_day() {
    let found = play(27.0 * HOUR, |now, _| if now < HOUR { 2.0 } else { 3.0 });
    assert!(matches!(found[..], [(_, _, Some(closed))] if closed > 24.9 * HOUR), "{found:?}");
}

#[test]
fn no_look_alike_is_a_slowdown() {
    type LookAlike = fn(f64, f64, u64) -> f64;
    let look_alikes: [(&str, LookAlike); 7] = [
        ("slow first steps", |usual, _, number| usual + if number < 5 { 60.0 } else { 0.0 }),
        ("fast first steps", |usual, now, _| if now < 40.0 { usual / 3.0 } else { usual }),
        ("steps that get faster", |usual, now, _| usual * (2.0 - now / (2.0 * HOUR))),
        ("a minute beside a checkpoint's writer", |usual, now, _| {
            if now % 900.0 > 840.0 { usual * 2.0 } else { usual }
        }),
        ("long evaluations", |usual, now, _| if now % 1500.0 > 1000.0 { 500.0 } else { usual }),
        ("checkpoints that begin late", |usual, now, number| {
            let is_due = now > HOUR && number % (200.0 / usual) as u64 == 0;
            usual + if is_due { 90.0 } else { 0.0 }
        }),
        ("a slowdown of 15%", |usual, now, _| if now > HOUR { usual * 1.15 } else { usual }),
    ];
    for (name, step) in look_alikes {
        for usual in STEP_LENGTHS {
            let found = play(2.0 * HOUR, |now, number| step(usual, now, number));
            assert!(found.is_empty(), "{name}, {usual}: {found:?}");
        }
    }
}

#[test]
fn epochs_of_any_length_are_no_slowdown() {
    for steps in (20..400).step_by(7) {
        for pause in [1.0, 3.0, 8.0, 45.0] {
            let found = play(HOUR, |_, number| if number % steps == 0 { pause } else { 0.1 });
            assert!(found.is_empty(), "{steps} steps and {pause} s: {found:?}");
        }
    }
}

#[test]
fn a_week_of_jitter_is_no_slowdown() {
    for (seed, spread) in (1..).zip([0.1, 0.2, 0.3, 0.5, 0.9]) {
        for usual in [3.0, 30.0] {
            let mut noise = noise(seed);
            let found = play(168.0 * HOUR, |_, _| usual * (1.0 + spread * noise()));
            assert!(found.is_empty(), "{usual} s, {spread}: {found:?}");
        }
    }
}
