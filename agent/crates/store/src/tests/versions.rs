//! Files of other versions.

use rusqlite::config::DbConfig;
use warpwatch_model::source::SourceState;

use super::*;
use crate::schema::SCHEMA_VERSION;

#[test]
fn a_file_of_a_later_version_is_refused_and_untouched() {
    for is_only_in_the_log in [false, true] {
        let mut store = Store::new();
        store.write([job(1)]);
        store.stop();
        let later = store.connect();
        later
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, is_only_in_the_log)
            .unwrap();
        later.pragma_update(None, "user_version", SCHEMA_VERSION + 1).unwrap();
        drop(later);
        let before = store.files();
        assert_eq!(before.contains_key("history.db-wal"), is_only_in_the_log);

        store.turn();
        let status = store.write([job(2)]);
        assert_eq!((status.state, &*status.reason), (SourceState::Failed, "newer_version"));
        assert!(store.refusal().contains("has schema version 2") && store.inputs.is_empty());
        store.stop();
        assert!(store.files() == before);
    }
}
