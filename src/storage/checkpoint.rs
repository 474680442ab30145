//! A checkpoint: every log of one store, so that the journal before it can be recycled.
//!
//! The file is a run of records, each a length, a checksum and a postcard value: first a
//! [`Header`], then one [`LogRecord`] for each log.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Buf, BufMut, BytesMut};
use futures::{StreamExt, stream};
use klamm_runtime::fs::Access;
use klamm_runtime::{BlockBuffer, yield_now};
use klamm_wire::batch::crc32c;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::disk::DiskFile;
use crate::error::{IoContext, Result, StorageError};
use crate::files::Files;
use crate::journal::Anchor;
use crate::layout;
use crate::log::{Log, LogRecord};
use crate::stream::align_down;
use crate::write_out::Work;

const STEP_BYTES: usize = 256 << 10;
const PREFIX_BYTES: usize = 8;
const GROUP_LOGS: usize = 128;
const MAX_CONCURRENT_LOGS: usize = 32;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct JournalState {
    /// Where replay starts. After a clean shutdown there is nothing to replay.
    pub anchor: Option<Anchor>,
    pub zeroed_bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Header {
    /// The file's own name, so that a misplaced checkpoint is noticed.
    name: String,
    journal: JournalState,
    log_count: usize,
}

/// Replaces the checkpoint `name`. `write_out` must call [`Files::write_out`].
///
/// Each log is recorded at a moment of its own, so the shard never stops for all of them. A record
/// may include appends that are not yet committed, which does no harm: none is ever rolled back,
/// the record and the flushed segments hold all of their bytes, and replay skips by version.
pub async fn write(
    files: &Files,
    name: &str,
    journal: JournalState,
    logs: &[Rc<Log>],
    write_out: impl AsyncFn(&Rc<Log>, Work) -> Result<()>,
) -> Result<()> {
    let draft = layout::draft(name);
    let path = files.root.join(&draft);
    let file = files.disk.open(&path, Access::DirectWrite).await.context("create", &path)?;
    let mut pending = Vec::new();
    encode(&Header { name: name.to_owned(), journal, log_count: logs.len() }, &mut pending);

    let mut position = 0;
    let at_once = (logs.len() / 8).clamp(1, MAX_CONCURRENT_LOGS);
    // A group's writes all come before its flushes, which then share one commit of the
    // filesystem's own journal.
    for group in logs.chunks(GROUP_LOGS) {
        let records = RefCell::new(&mut pending);
        let record_and_write = async |log: &Rc<Log>| {
            yield_now().await;
            log.with_record(|record| encode(record, &mut records.borrow_mut()));
            write_out(log, Work::Write).await
        };
        for_all(group, at_once, record_and_write).await?;
        for_all(group, MAX_CONCURRENT_LOGS, async |log| write_out(log, Work::Flush).await).await?;
        if pending.len() >= STEP_BYTES {
            let whole_blocks = align_down(pending.len() as u64);
            let blocks = BlockBuffer::padded(pending.drain(..whole_blocks as usize).as_slice());
            file.write_at(position, vec![blocks]).await.context("write", &path)?;
            position += whole_blocks;
        }
    }
    file.write_at(position, vec![BlockBuffer::padded(&pending)]).await.context("write", &path)?;
    file.flush().await.final_context("flush", &path)?;
    files.rename(&draft, name).await
}

/// After a failure the other logs still finish: dropping one would abandon a write in flight.
async fn for_all(
    logs: &[Rc<Log>],
    at_once: usize,
    work: impl AsyncFn(&Rc<Log>) -> Result<()>,
) -> Result<()> {
    let results: Vec<_> =
        stream::iter(logs).map(|log| work(log)).buffer_unordered(at_once).collect().await;
    // A failure that may be retried must not hide one that may not.
    let failures = results.into_iter().filter_map(Result::err);
    failures.min_by_key(|error| matches!(error, StorageError::Full { .. })).map_or(Ok(()), Err)
}

fn encode(value: &impl Serialize, output: &mut Vec<u8>) {
    let start = output.len();
    output.put_bytes(0, PREFIX_BYTES);
    postcard::to_io(value, &mut *output).expect("records hold only plain values");
    let (mut prefix, bytes) = output[start..].split_at_mut(PREFIX_BYTES);
    prefix.put_u32_le(bytes.len() as u32);
    prefix.put_u32_le(crc32c(bytes));
}

pub async fn read(files: &Files, name: &str) -> Result<(JournalState, Vec<Log>)> {
    let path = files.root.join(name);
    let file = match files.disk.open(&path, Access::DirectRead).await.context("open", &path) {
        Err(error) if error.is_missing_file() => {
            return Err(StorageError::damaged(&path, 0, "the checkpoint is missing"));
        }
        opened => opened?,
    };
    let mut reader = Reader { file, path, unparsed: BytesMut::new(), read_bytes: 0 };
    let header: Header = reader.next().await?;
    if header.name != name {
        return Err(StorageError::damaged(&reader.path, 0, "it is a copy of another checkpoint"));
    }
    let mut logs = Vec::new();
    for _ in 0..header.log_count {
        logs.push(Log::restore(reader.next::<LogRecord>().await?, &files.memory));
    }
    Ok((header.journal, logs))
}

struct Reader {
    file: Arc<dyn DiskFile>,
    path: PathBuf,
    unparsed: BytesMut,
    read_bytes: u64,
}

impl Reader {
    async fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        let position = self.read_bytes - self.unparsed.len() as u64;
        let mut prefix = self.take(PREFIX_BYTES, position).await?;
        let (len, crc) = (prefix.get_u32_le(), prefix.get_u32_le());
        let bytes = self.take(len as usize, position).await?;
        if crc32c(&bytes) != crc {
            return Err(StorageError::damaged(
                &self.path,
                position,
                "a record's checksum is wrong",
            ));
        }
        postcard::from_bytes(&bytes)
            .map_err(|error| StorageError::damaged(&self.path, position, error))
    }

    async fn take(&mut self, len: usize, record_position: u64) -> Result<BytesMut> {
        while self.unparsed.len() < len {
            let more = match align_down(self.read_bytes) == self.read_bytes {
                true => self.file.read_at(self.read_bytes, STEP_BYTES).await,
                false => Ok(<_>::default()),
            };
            let more = more.context("read", &self.path)?;
            if more.is_empty() {
                return Err(StorageError::damaged(
                    &self.path,
                    record_position,
                    "a record is cut short",
                ));
            }
            self.read_bytes += more.len() as u64;
            self.unparsed.extend_from_slice(&more);
        }
        Ok(self.unparsed.split_to(len))
    }
}
