//! Compares everything that a started node holds with the model.

use std::path::{Path, PathBuf};

use klamm_wire::Offset;

use super::disk::{Crash, ROOT};
use super::model::Status;
use super::node::Node;
use super::simulation::Simulation;
use super::workload::PRODUCER_IDS;
use crate::error::Result;
use crate::segment::FileKind;
use crate::{Limit, LogId, layout};

impl Node {
    pub async fn read_all(&self, id: LogId) -> Result<()> {
        let log = self.log(id);
        let (mut offset, end) = (Offset(0), self.end(&log)?);
        while offset < end {
            let limit = Limit { max_bytes: 1 << self.random(14..22), at_least_one: true };
            offset = self.read(&log, offset, limit).await?;
        }
        Ok(())
    }

    /// The node must have no batch in flight.
    pub async fn audit_log(&self, id: LogId) -> Result<()> {
        self.read_all(id).await?;
        let log = self.log(id);
        self.probe(&log).await?;
        let modelled = self.modelled(id).clone();
        assert_eq!(self.end(&log)?, modelled.end());
        let newest = modelled.batches.iter().map(|batch| batch.header.max_timestamp).max();
        assert_eq!(log.max_timestamp(), newest.filter(|&timestamp| timestamp >= 0));
        for batch in PRODUCER_IDS.flat_map(|producer_id| modelled.remembered(producer_id)) {
            self.acknowledge(id, self.retry(id, &batch)?).await?;
        }
        Ok(())
    }

    pub async fn audit(&self) {
        for id in self.ids(Status::Live) {
            self.audit_log(id).await.unwrap();
        }
    }

    pub async fn start_and_audit(&self) {
        self.start().await.unwrap();
        self.audit_files();
        self.audit().await;
    }

    /// The log's files of one kind, oldest first, with their base offsets.
    pub fn files_of(&self, id: LogId, kind: FileKind) -> Vec<(Offset, PathBuf)> {
        let directory = Path::new(ROOT).join(&self.modelled(id).name);
        let parse = |path: PathBuf| {
            let name = path.strip_prefix(&directory).ok()?.to_str()?;
            let (base_offset, found) = layout::parse_segment_file(name)?;
            (found == kind).then_some((base_offset, path))
        };
        self.disk.paths().into_iter().filter_map(parse).collect()
    }

    /// After a start, closed segments hold exactly Kafka's bytes, and nothing is left over.
    fn audit_files(&self) {
        for id in self.ids(Status::Live) {
            let segments = self.files_of(id, FileKind::Batches);
            for [(base_offset, path), (next, _)] in segments.array_windows() {
                let bytes = self.disk.contents(path).unwrap();
                assert_eq!(self.modelled(id).check_bytes(*base_offset, &bytes), *next);
            }
            assert!(segments.last().is_none_or(|(base, _)| *base < self.modelled(id).end()));
        }
        let deleted: Vec<_> = self.ids(Status::Deleted).into_iter().map(layout::marker).collect();
        for path in self.disk.paths() {
            let text = path.to_str().unwrap();
            let is_deleted = deleted.iter().any(|marker| path.ends_with(marker));
            assert!(!is_deleted || text.contains(layout::DELETED_PREFIX), "{path:?} is left over");
            assert!(!text.contains("stray"), "{path:?} was taken for a stranger's");
        }
    }

    pub fn any_crash(&self) -> Crash {
        self.pick(&[Crash::PowerCut, Crash::PowerCut, Crash::Kill])
    }

    /// Crashes a copy of the node, which must start with all that was promised.
    pub fn restarted(&self, crash: Crash) -> Simulation {
        let mut copy = Simulation::after(self, crash);
        copy.run(Node::start_and_audit);
        copy
    }
}
