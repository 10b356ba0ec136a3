//! Holds each text of a recording once.

use std::collections::HashMap;
use std::sync::Arc;

/// 0 is the empty text.
pub type StringId = u32;

const MAX_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 64;
const OTHER: StringId = 1;

pub struct StringTable {
    ids: HashMap<Arc<str>, StringId>,
    pub list: Vec<Arc<str>>,
    bytes: usize,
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

    pub fn id(&mut self, text: &str) -> StringId {
        if let Some(id) = self.ids.get(text) {
            return *id;
        }
        if self.bytes >= MAX_BYTES {
            self.has_overflowed = true;
            return OTHER;
        }
        let (text, id) = (Arc::<str>::from(text), self.list.len() as StringId);
        self.bytes += text.len() + ENTRY_BYTES;
        self.ids.insert(text.clone(), id);
        self.list.push(text);
        id
    }
}
