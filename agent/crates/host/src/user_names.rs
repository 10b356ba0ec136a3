//! Finds users' names, which `--include user=` and `--exclude user=` match.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lru::LruCache;
use nix::unistd::User;
use warpwatch_runtime::sys;

use crate::root::RootDir;

const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const MAX_PASSWD_BYTES: u64 = 16 << 20;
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
