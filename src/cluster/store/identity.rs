//! The file that says whose store this is, and in which format. It is apart from the database
//! so that it stays readable when a later format changes that.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::codec;
use crate::controller::ControllerOptions;
use crate::error::ControllerError;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Identity {
    /// Comes first in every format.
    format: u32,
    cluster_id: Uuid,
    node_id: i32,
}

pub(super) fn write(path: &Path, options: &ControllerOptions) -> io::Result<()> {
    let identity =
        Identity { format: FORMAT, cluster_id: options.cluster_id, node_id: options.node_id };
    let mut file = File::create_new(path)?;
    file.write_all(&codec::encode(&identity)?)?;
    file.sync_all()
}

pub(super) fn check(path: &Path, options: &ControllerOptions) -> Result<(), ControllerError> {
    let unreadable = ControllerError::reading(path);
    let directory = options.directory.clone();
    let bytes = fs::read(path).map_err(&unreadable)?;
    let format: u32 = codec::decode(&bytes).map_err(&unreadable)?;
    if format != FORMAT {
        return Err(ControllerError::UnknownFormat { directory, found: format, supported: FORMAT });
    }
    let stored: Identity = codec::decode(&bytes).map_err(&unreadable)?;
    if stored.cluster_id != options.cluster_id {
        let (found, expected) = (stored.cluster_id, options.cluster_id);
        return Err(ControllerError::OtherCluster { directory, found, expected });
    }
    if stored.node_id != options.node_id {
        let (found, expected) = (stored.node_id, options.node_id);
        return Err(ControllerError::OtherNode { directory, found, expected });
    }
    Ok(())
}
