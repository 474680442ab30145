//! Deleting a log: the journal records it, the directory is renamed away, and then it is removed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use klamm_runtime::Signal;

use crate::error::{Result, StorageError};
use crate::files::{Files, is_marked_as};
use crate::layout;
use crate::log::{Log, LogId};
use crate::segment::FileKind;
use crate::store::Store;

/// Renamed directories that wait to be removed.
#[derive(Default)]
pub struct Trash {
    names: RefCell<VecDeque<String>>,
    filled: Signal,
}

impl Store {
    /// Deletes a log. Once this returns, another log may take its name, on any shard. If the call
    /// is dropped midway, another finishes the work.
    pub async fn delete(&self, id: LogId) -> Result<()> {
        let Some(log) = self.log(id) else { return Ok(()) };
        self.check_open()?;
        log.refuse_all(StorageError::Deleted);
        let was_written = log.state.borrow().version > 0;
        if was_written {
            self.commits.stage_deletion(&log);
            self.unless_failed(async {
                log.changed.until(|| log.state.borrow().deleted).await;
                match self.discard(&log).await {
                    Err(StorageError::Full { .. }) => self.release_reserve().await?,
                    discarded => return discarded,
                }
                self.retry_while_full(async || self.discard(&log).await).await
            })
            .await?;
        }
        if self.logs.borrow_mut().remove(&id).is_some() && was_written {
            self.journalled_log_count.update(|count| count - 1);
        }
        Ok(())
    }

    async fn discard(&self, log: &Rc<Log>) -> Result<()> {
        let _writing = log.writing.lock().await;
        {
            let mut state = log.state.borrow_mut();
            state.closing.clear();
            for segment in std::mem::take(&mut state.segments) {
                for kind in FileKind::ALL {
                    self.files.close(log, segment.summary.base_offset, kind);
                }
            }
            self.count_backlog(log, &mut state);
        }
        if self.files.move_to_trash(log).await? {
            self.trash.names.borrow_mut().push_back(layout::deleted(log.id));
            self.trash.filled.raise();
        }
        Ok(())
    }

    pub(crate) async fn run_trash_removal(&self) -> Result<()> {
        let Self { files, trash, .. } = self;
        if self.options.shard == 0 {
            let names =
                files.list(&files.root).await?.into_iter().flatten().map(|entry| entry.name);
            let left_over = names.filter(|name| layout::is_numbered(name, layout::DELETED_PREFIX));
            trash.names.borrow_mut().extend(left_over);
        }
        loop {
            trash.filled.until(|| !trash.names.borrow().is_empty()).await;
            let name = trash.names.borrow_mut().pop_front().expect("waited for one");
            if let Err(error) = files.remove(&files.root.join(name)).await {
                tracing::warn!("a deleted partition keeps its space until the next start: {error}");
            }
        }
    }
}

impl Files {
    /// Renames the log's directory away, if it has one. That name may be another log's by now.
    pub async fn move_to_trash(&self, log: &Log) -> Result<bool> {
        let entries = self.list(&self.directory(log)).await?.unwrap_or_default();
        let is_ours = is_marked_as(&entries, log.id);
        if is_ours {
            self.rename(&log.name, &layout::deleted(log.id)).await?;
        }
        Ok(is_ours)
    }
}
