//! Remembers users' names. A lookup can wait for a directory server, so a collector makes it.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::jobs::JobOwner;
use warpwatch_model::messages::Output;
use warpwatch_model::process::Lookup;

use crate::shared::SharedState;

const MAX_USERS: usize = 4096;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(600);

struct KnownUser {
    name: Option<Arc<str>>,
    asked_at: Duration,
}

#[derive(Default)]
pub struct UserNameCache(FxHashMap<u32, KnownUser>);

impl UserNameCache {
    pub fn ask(&mut self, uid: u32, shared: &mut SharedState) {
        let clock = shared.clock;
        let is_fresh = |user: &KnownUser| clock.since(user.asked_at) < ASK_AGAIN_AFTER;
        if self.0.get(&uid).is_some_and(is_fresh) {
            return;
        }
        if self.0.len() >= MAX_USERS {
            // A job's record keeps the name that it has had, so this only costs lookups.
            self.0.clear();
        }
        let name = self.0.remove(&uid).and_then(|user| user.name);
        self.0.insert(uid, KnownUser { name, asked_at: clock.now });
        shared.outputs.push(Output::Lookup(Lookup::UserName(uid)));
    }

    pub fn take_answer(&mut self, uid: u32, name: Arc<str>) {
        self.0.entry(uid).and_modify(|user| user.name = Some(name));
    }

    /// Gives the owner its user's name, or else the number.
    pub fn name(&mut self, owner: &mut JobOwner, shared: &mut SharedState) {
        let Some(uid) = owner.uid else { return };
        if owner.user.as_ref().is_none_or(|user| user.parse() == Ok(uid)) {
            self.ask(uid, shared);
            let name = self.0.get(&uid).and_then(|user| user.name.as_deref());
            owner.user = Some(name.map_or_else(|| uid.to_string(), str::to_owned));
        }
    }
}
