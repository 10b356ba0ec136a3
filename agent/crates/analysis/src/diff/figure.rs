//! One figure of two profiles, side by side.

use serde::Serialize;
use warpwatch_model::units::{self, or_dash, percent};

/// What counts, bytes and times are divided by, so that profiles of any length and size compare.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Basis {
    /// One step of one rank.
    Step,
    /// One second of one rank.
    Second,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Section {
    Steps,
    HostTime,
    GpuTime,
    GpuKernels,
    GpuMemoryOperations,
    Kernels,
    Copies,
    Ranges,
}

impl Section {
    /// Whether it lists work whose time is the GPU's.
    pub fn is_on_gpu(self) -> bool {
        matches!(self, Self::GpuKernels | Self::GpuMemoryOperations)
    }
}

/// What a figure's values are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// The time of one step, call, kernel or range.
    SecondsEach,
    /// A share of the time.
    Ratio,
    // These three are for each step or second of one rank.
    Count,
    Bytes,
    Seconds,
}

#[derive(Clone, Debug, Serialize)]
pub struct ComparedFigure {
    pub section: Section,
    /// This is `None` for the total of a section.
    pub name: Option<String>,
    pub measure: Measure,
    /// A side is `None` if its value is not known.
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub has_changed: bool,
    /// The share of the job's time, calls or bytes that the difference amounts to.
    #[serde(skip)]
    pub weight: f64,
}

impl ComparedFigure {
    pub fn new(
        section: Section,
        name: Option<&str>,
        measure: Measure,
        values: [Option<f64>; 2],
    ) -> Self {
        let [before, after] =
            values.map(|value| value.filter(|value| value.is_finite() && *value >= 0.0));
        let name = name.map(str::to_owned);
        Self { section, name, measure, before, after, has_changed: false, weight: 0.0 }
    }

    /// The figure has changed if its values differ by `least_ratio` of the smaller one, by more
    /// than `noise`, and by `least_weight` of `whole`.
    pub fn judge(mut self, threshold: Threshold, noise: f64, whole: f64) -> Self {
        if let Some((before, after)) = self.before.zip(self.after).filter(|_| whole > 0.0) {
            let difference = (after - before).abs();
            self.weight = difference / whole;
            self.has_changed = difference > noise
                && difference >= threshold.least_ratio * before.min(after)
                && self.weight >= threshold.least_weight;
        }
        self
    }

    pub fn is_known(&self) -> bool {
        self.before.is_some() && self.after.is_some()
    }

    pub fn value_texts(&self) -> [String; 2] {
        let format: fn(f64) -> String = match self.measure {
            Measure::SecondsEach | Measure::Seconds => units::time,
            Measure::Ratio => percent,
            Measure::Count => units::count,
            Measure::Bytes => units::bytes,
        };
        [self.before, self.after].map(|value| or_dash(value, format))
    }

    /// Words the difference, as in `+30%`, `-12 points` or `new`.
    pub fn difference_text(&self) -> String {
        let Some((before, after)) = self.before.zip(self.after) else { return "not known".into() };
        match self.measure {
            Measure::Ratio => format!("{:+} points", ((after - before) * 100.0).round() as i64),
            _ if before == after => "+0%".into(),
            _ if before == 0.0 => "new".into(),
            _ if after == 0.0 => "gone".into(),
            _ if after >= 3.0 * before => format!("{:.1} times", after / before),
            _ => format!("{:+}%", ((after / before - 1.0) * 100.0).round() as i64),
        }
    }
}

/// How much a figure has to differ, by itself and against the whole job, to count as changed.
#[derive(Clone, Copy)]
pub struct Threshold {
    pub least_ratio: f64,
    pub least_weight: f64,
}
