//! Interns the texts of a recording, so that each is held once and spans carry only its id.

use std::collections::HashMap;
use std::sync::Arc;

/// An index into a recording's list of texts. The id 0 is the empty text.
pub type StringId = u32;

const MAX_BYTES: usize = 16 << 20;
/// Each text counts this much against [`MAX_BYTES`], on top of its length.
const ENTRY_OVERHEAD_BYTES: usize = 64;
/// New texts get the id of `other` once the table is full.
const OVERFLOW_ID: StringId = 1;

/// Gives each distinct text an id, within a limit on memory.
pub struct StringTable {
    ids: HashMap<Arc<str>, StringId>,
    /// The texts, in the order of their ids.
    pub list: Vec<Arc<str>>,
    bytes: usize,
    /// Whether any text became `other` because the table was full.
    pub has_overflowed: bool,
}

impl Default for StringTable {
    fn default() -> Self {
        let list: Vec<Arc<str>> = vec!["".into(), "other".into()];
        Self { ids: list.iter().cloned().zip(0..).collect(), list, bytes: 0, has_overflowed: false }
    }
}

impl StringTable {
    pub const OVERFLOW_CAVEAT: &str = "there were over 16 MiB of names, and the rest are `other`";

    /// Returns the text's id, and adds the text if it is new.
    pub fn id(&mut self, text: &str) -> StringId {
        if let Some(id) = self.ids.get(text) {
            return *id;
        }
        if self.bytes >= MAX_BYTES {
            self.has_overflowed = true;
            return OVERFLOW_ID;
        }
        let text = Arc::<str>::from(text);
        let id = self.list.len() as StringId;
        self.bytes += text.len() + ENTRY_OVERHEAD_BYTES;
        self.ids.insert(text.clone(), id);
        self.list.push(text);
        id
    }
}
