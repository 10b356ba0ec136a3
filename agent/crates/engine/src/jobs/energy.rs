//! Works out how much of a GPU's energy belongs to the time in which jobs held it.

use warpwatch_model::device::{Device, Figure};

#[derive(Clone, Copy)]
struct EnergyReading {
    at: f64,
    joules: Option<f64>,
}

/// The energy that the jobs of one interval between polls have to share.
pub struct HeldEnergy {
    pub joules: f64,
    /// Whether it comes from a sample of the power, because the GPU has no counter.
    pub is_from_power: bool,
}

#[derive(Default)]
pub struct EnergyMeter {
    previous: Option<EnergyReading>,
    /// The mean power in the latest interval in which no job held the GPU.
    idle_watts: Option<f64>,
    /// What recent intervals have not handed out. Held time is counted up to another moment than
    /// a poll's, so an interval can have more of it than its own length.
    unspent_joules: f64,
}

impl EnergyMeter {
    /// Takes a new reading, and the GPU-seconds that jobs have held since the one before.
    pub fn read(&mut self, gpu: &Device, held_seconds: f64) -> Option<HeldEnergy> {
        let figure = |figure| gpu.figures.get(figure);
        let reading =
            EnergyReading { at: gpu.read_at.as_secs_f64(), joules: figure(Figure::Energy) };
        let previous = self.previous.replace(reading)?;
        let seconds = Some(reading.at - previous.at).filter(|seconds| *seconds > 0.0)?;
        // The counter starts again when the driver is reloaded.
        let rise = reading.joules.zip(previous.joules).map(|(now, before)| now - before);
        let rise = rise.filter(|rise| *rise >= 0.0);
        let joules = rise.or_else(|| Some(figure(Figure::Power)? * seconds))?;
        let watts = joules / seconds;
        if held_seconds == 0.0 {
            self.idle_watts = Some(watts);
        }

        // A job that held the GPU for part of the interval drew more than the interval's mean.
        let free_seconds = (seconds - held_seconds).max(0.0);
        let above_idle = self.idle_watts.map_or(0.0, |idle| (watts - idle).max(0.0) * free_seconds);
        let most_watts = figure(Figure::PowerLimit).unwrap_or(watts).max(watts);
        let wanted = (watts * held_seconds + above_idle).min(most_watts * held_seconds);
        let available = self.unspent_joules + joules;
        let given = wanted.min(available);
        self.unspent_joules = (available - given).min(joules);
        Some(HeldEnergy { joules: given, is_from_power: rise.is_none() })
    }
}
