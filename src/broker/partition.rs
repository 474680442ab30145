//! A partition on the shard that owns it.

use std::rc::Rc;

use klamm_storage::{Log, StorageError, Store, Watermarks};
use klamm_wire::ErrorCode;

#[derive(Clone)]
pub struct Partition {
    pub store: Rc<Store>,
    pub log: Rc<Log>,
}

impl Partition {
    pub fn watermarks(&self) -> Result<Watermarks, ErrorCode> {
        self.log.watermarks().map_err(error_code)
    }
}

pub fn error_code(error: StorageError) -> ErrorCode {
    match error {
        StorageError::Deleted | StorageError::Closed => ErrorCode::NotLeaderOrFollower,
        _ => ErrorCode::KafkaStorageError,
    }
}
