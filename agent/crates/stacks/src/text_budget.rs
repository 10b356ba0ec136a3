//! Bounds the memory that one process's frames take, however many threads and long names it has.

/// A frame takes about this much beside its text, in memory and in JSON.
const BYTES_PER_FRAME: usize = 64;

pub struct TextBudget {
    bytes_left: usize,
}

impl TextBudget {
    pub fn new(bytes: usize) -> Self {
        Self { bytes_left: bytes }
    }

    /// Returns false if there is no room for a frame with this much text.
    pub fn try_take_frame(&mut self, text_bytes: usize) -> bool {
        let left = self.bytes_left.checked_sub(BYTES_PER_FRAME + text_bytes);
        self.bytes_left = left.unwrap_or(0);
        left.is_some()
    }
}
