//! Who can read the history, and where it refuses to write.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::path::Path;

use warpwatch_runtime::check::CheckResult;

use super::*;
use crate::doctor;

const FILES: [&str; 4] = ["history.db", "history.db-wal", "history.db-shm", "history.lock"];

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

fn with_folder(mode: u32) -> Store {
    let store = Store::new();
    fs::create_dir(&store.config.folder).unwrap();
    fs::set_permissions(&store.config.folder, Permissions::from_mode(mode)).unwrap();
    store
}

#[test]
fn the_folder_and_its_files_are_closed_to_others() {
    for mut store in [Store::new(), with_folder(0o755), with_folder(0o1777)] {
        store.write([job(1)]);
        assert_eq!(FILES.map(|name| mode(&store.path(name))), [0o600; 4]);
        store.stop();
        fs::set_permissions(store.path("history.db"), Permissions::from_mode(0o644)).unwrap();
        store.write([job(2)]);
        assert_eq!(mode(&store.config.folder), 0o700);
        assert_eq!(FILES.map(|name| mode(&store.path(name))), [0o600; 4]);
    }
}

#[test]
fn a_folder_with_other_uses_keeps_its_mode_and_is_refused_if_others_can_write() {
    for (folder_mode, reason) in [(0o755, ""), (0o1777, "unsafe_folder")] {
        let mut store = with_folder(folder_mode);
        fs::write(store.path("notes"), "").unwrap();
        assert_eq!((&*store.turn().reason, mode(&store.config.folder)), (reason, folder_mode));
    }
}

#[test]
fn a_link_in_place_of_a_file_is_not_followed() {
    type Link = fn(PathBuf, PathBuf) -> std::io::Result<()>;
    for name in FILES.into_iter().chain(["history.db-journal"]) {
        for link in [symlink as Link, fs::hard_link as Link] {
            let mut store = with_folder(0o777);
            let target = store.scratch.path().join("target");
            fs::write(&target, "precious").unwrap();
            let mode_before = mode(&target);
            link(target.clone(), store.path(name)).unwrap();
            assert_eq!(store.write([job(1)]).reason, "unsafe_folder", "{name}");
            assert_eq!(fs::read_to_string(&target).unwrap(), "precious");
            assert_eq!(mode(&target), mode_before);
        }
    }
}

#[test]
fn the_operators_own_link_to_another_disk_is_followed() {
    let mut store = Store::new();
    let disk = store.scratch.path().join("disk");
    fs::create_dir(&disk).unwrap();
    symlink(&disk, &store.config.folder).unwrap();
    assert_eq!((&*store.write([job(1)]).reason, store.jobs()), ("", vec![job(1)]));
    assert!(disk.join("history.db").exists());
}

#[test]
fn doctor_makes_nothing() {
    let store = Store::new();
    assert_eq!(doctor::check(&store.config).result, CheckResult::Ok);
    assert!(!store.config.folder.exists());
    fs::write(&store.config.folder, "").unwrap();
    assert_eq!(doctor::check(&store.config).result, CheckResult::Warn);
}
