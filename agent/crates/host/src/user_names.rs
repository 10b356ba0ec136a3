//! Finds users' names, for jobs' records and for `--include user=` and `--exclude user=`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lru::LruCache;
use nix::unistd::User;
use warpwatch_model::losses::Loss;
use warpwatch_model::messages::{Input, Output};
use warpwatch_model::process::Lookup;
use warpwatch_model::text;
use warpwatch_runtime::collector::{Collector, CollectorSpec, Mailbox};
use warpwatch_runtime::context::CollectorContext;
use warpwatch_runtime::sys;

use crate::root::RootDir;

const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const MAX_PASSWD_BYTES: u64 = 16 << 20;
const MAX_WAITING: usize = 1024;
const LIFETIME: Duration = Duration::from_secs(60);

struct CachedName {
    name: Option<Arc<str>>,
    read_at: Instant,
}

pub struct UserNames(Mutex<LruCache<u32, CachedName>>);

impl Default for UserNames {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_CACHED)))
    }
}

impl UserNames {
    pub fn of(&self, uid: u32, host_root: &Path) -> Option<Arc<str>> {
        let mut known = None;
        if let Some(cached) = sys::lock(&self.0).get(&uid) {
            if cached.read_at.elapsed() < LIFETIME {
                return cached.name.clone();
            }
            known = cached.name.clone();
        }
        // A directory server that is down must not change who is traced.
        let name = look_up(uid, host_root).map(Arc::from).or(known);
        sys::lock(&self.0).put(uid, CachedName { name: name.clone(), read_at: Instant::now() });
        name
    }
}

/// The C library asks LDAP and the like too, but in a container it knows only the image's users.
fn look_up(uid: u32, host_root: &Path) -> Option<String> {
    if host_root == Path::new("/") {
        return Some(User::from_uid(uid.into()).ok()??.name);
    }
    let passwd = RootDir::open(host_root)?.read(Path::new("etc/passwd"), MAX_PASSWD_BYTES)?;
    passwd.lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)?.parse() == Ok(uid)).then(|| name.to_owned())
    })
}

/// Answers the engine's requests for names. It has a thread of its own, because a directory server
/// can hang, and that must cost nothing but names.
pub struct UserNameCollector {
    host_root: PathBuf,
    names: UserNames,
    sender: SyncSender<u32>,
    requests: Receiver<u32>,
}

impl UserNameCollector {
    pub fn new(host_root: PathBuf) -> Self {
        let (sender, requests) = sync_channel(MAX_WAITING);
        Self { host_root, names: UserNames::default(), sender, requests }
    }
}

impl Collector for UserNameCollector {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec::new("user-names", [])
    }

    fn mailbox(&mut self) -> Option<Box<dyn Mailbox>> {
        Some(Box::new(UserNameMailbox(self.sender.clone())))
    }

    fn run(&mut self, context: &CollectorContext) {
        while let Ok(uid) = context.idle(|| self.requests.recv()) {
            if let Some(name) = context.without_heartbeat(|| self.names.of(uid, &self.host_root)) {
                context.send(Input::UserName(uid, text::label(name.as_bytes()).into()));
            }
        }
    }
}

struct UserNameMailbox(SyncSender<u32>);

impl Mailbox for UserNameMailbox {
    fn offer(&self, output: &Output) -> Result<(), Loss> {
        let Output::Lookup(Lookup::UserName(uid)) = output else { return Ok(()) };
        self.0.try_send(*uid).map_err(|_| Loss::LookupQueueFull)
    }
}
