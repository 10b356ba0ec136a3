//! Bounds a label whose values a process chooses. The first values seen are kept for good.

use std::sync::Arc;

pub const OTHER_LABEL: &str = "other";

pub struct LabelValues {
    values: Vec<Arc<str>>,
    limit: usize,
}

impl LabelValues {
    pub fn new(limit: usize) -> Self {
        Self { values: Vec::new(), limit }
    }

    /// `None` if the value is new and the limit has been reached.
    pub fn admit(&mut self, value: &str) -> Option<Arc<str>> {
        if let Some(known) = self.values.iter().find(|known| ***known == *value) {
            return Some(known.clone());
        }
        (self.values.len() < self.limit).then(|| self.values.push_mut(value.into()).clone())
    }

    pub fn admit_or_other(&mut self, value: &str) -> Arc<str> {
        self.admit(value).unwrap_or_else(|| OTHER_LABEL.into())
    }
}
