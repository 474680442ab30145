//! The file that makes a directory Klamm's: who it belongs to, and which checkpoints are current.

use std::collections::HashMap;
use std::str::FromStr;

use klamm_runtime::BlockBuffer;
use klamm_runtime::fs::Access;
use klamm_wire::batch::crc32c;
use uuid::Uuid;

use crate::error::{IoContext, Result};
use crate::files::Files;
use crate::layout;

/// Covers the manifest, the checkpoints and the journals.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub cluster_id: Uuid,
    pub node_id: i32,
    pub directory_id: Uuid,
    /// Counts the starts. Zero means that nothing has been stored yet.
    pub generation: u64,
    pub shard_count: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(
        "it has format version {0}, and this Klamm reads version {FORMAT_VERSION}\n  Run the newer \
         Klamm that wrote it."
    )]
    NewerFormat(u32),
    #[error("its manifest is damaged: {0}\n  Restore {manifest} from a copy.", manifest = layout::MANIFEST)]
    Damaged(String),
}

impl Manifest {
    pub fn parse(text: &[u8]) -> Result<Self, ManifestError> {
        let properties = java_properties::read(text)
            .map_err(|error| ManifestError::Damaged(error.to_string()))?;
        let version = field(&properties, "format.version")?;
        if version > FORMAT_VERSION {
            return Err(ManifestError::NewerFormat(version));
        }
        let manifest = Self {
            cluster_id: field(&properties, "cluster.id")?,
            node_id: field(&properties, "node.id")?,
            directory_id: field(&properties, "directory.id")?,
            generation: field(&properties, "generation")?,
            shard_count: field(&properties, "shards")?,
        };
        let checksum: u32 = field(&properties, "checksum")?;
        if version != FORMAT_VERSION || crc32c(manifest.fields().as_bytes()) != checksum {
            return Err(ManifestError::Damaged("the checksum is wrong".to_owned()));
        }
        Ok(manifest)
    }

    fn fields(&self) -> String {
        let Self { cluster_id, node_id, directory_id, generation, shard_count } = self;
        format!(
            "format.version={FORMAT_VERSION}\ncluster.id={cluster_id}\nnode.id={node_id}\n\
             directory.id={directory_id}\ngeneration={generation}\nshards={shard_count}\n"
        )
    }

    pub(crate) fn to_text(self) -> String {
        let fields = self.fields();
        format!("{fields}checksum={}\n", crc32c(fields.as_bytes()))
    }

    pub(crate) async fn write(self, files: &Files) -> Result<()> {
        let (text, draft) = (self.to_text(), layout::draft(layout::MANIFEST));
        let path = files.root.join(&draft);
        let file = files.disk.open(&path, Access::DirectWrite).await.context("create", &path)?;
        file.write_at(0, vec![BlockBuffer::padded(text.as_bytes())])
            .await
            .context("write", &path)?;
        file.set_len(text.len() as u64).await.context("trim", &path)?;
        file.flush().await.final_context("flush", &path)?;
        files.rename(&draft, layout::MANIFEST).await
    }
}

fn field<T: FromStr>(properties: &HashMap<String, String>, key: &str) -> Result<T, ManifestError> {
    let value = properties.get(key).and_then(|value| value.trim().parse().ok());
    value.ok_or_else(|| ManifestError::Damaged(format!("{key} is missing or unreadable")))
}
