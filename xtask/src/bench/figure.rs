//! One result of the benchmark.

pub const MIB: f64 = 1024.0 * 1024.0;

/// A measured value. The benchmark fails if it is above its limit.
pub struct Figure {
    pub name: String,
    pub value: f64,
    pub limit: Option<f64>,
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64, limit: impl Into<Option<f64>>) -> Self {
        Self { name: name.into(), value, limit: limit.into() }
    }
}
