//! Uses the stores of one log directory as the broker does, and tells the model what it saw.

use std::cell::{RefCell, RefMut};
use std::path::Path;
use std::rc::Rc;

use futures::executor::LocalSpawner;
use futures::future::try_join_all;
use futures::task::LocalSpawnExt;
use klamm_wire::Offset;
use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use super::disk::{ROOT, SimDisk};
use super::model::{Batch, Model, ModelLog, Status};
use super::{KIB, MIB};
use crate::error::Result;
use crate::{
    AppendError, Appended, Limit, Log, LogId, Manifest, Piece, RollPolicy, Store, StoreOptions,
    directory, layout, recover,
};

#[derive(Clone, Copy)]
pub struct Settings {
    pub shard_count: usize,
    pub journal_bytes: usize,
    pub memory_bytes: usize,
    pub max_open_files: usize,
    pub policy: RollPolicy,
    /// Without ticks, nothing makes up for a lost wake-up.
    pub ticks: bool,
}

impl Settings {
    pub const PLAIN: Self = Self {
        shard_count: 1,
        journal_bytes: 4 * MIB,
        memory_bytes: MIB,
        max_open_files: 16,
        policy: RollPolicy {
            segment_bytes: 1 << 30,
            segment_ms: i64::MAX,
            index_bytes: 1 << 20,
            index_interval_bytes: 4 * KIB as u64,
        },
        ticks: true,
    };
}

pub struct Node {
    pub settings: Settings,
    pub disk: SimDisk,
    pub model: RefCell<Model>,
    pub stores: RefCell<Vec<Rc<Store>>>,
    rng: RefCell<SmallRng>,
    spawner: LocalSpawner,
}

impl Node {
    pub fn new(
        seed: u64,
        settings: Settings,
        disk: SimDisk,
        model: Model,
        spawner: LocalSpawner,
    ) -> Self {
        let rng = SmallRng::seed_from_u64(!seed).into();
        Self { settings, disk, model: model.into(), stores: RefCell::default(), rng, spawner }
    }

    pub fn random<T: SampleUniform>(&self, range: impl SampleRange<T>) -> T {
        self.rng.borrow_mut().random_range(range)
    }

    pub fn chance(&self, share: f64) -> bool {
        self.rng.borrow_mut().random_bool(share)
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.random(..choices.len())].clone()
    }

    pub fn modelled(&self, id: LogId) -> RefMut<'_, ModelLog> {
        RefMut::map(self.model.borrow_mut(), |model| model.get_mut(&id).unwrap())
    }

    pub fn ids(&self, status: Status) -> Vec<LogId> {
        self.model.borrow().iter().filter(|(_, log)| log.status == status).map(|it| *it.0).collect()
    }

    pub fn store(&self, id: LogId) -> Rc<Store> {
        self.stores.borrow()[id.shard(self.settings.shard_count)].clone()
    }

    pub fn log(&self, id: LogId) -> Rc<Log> {
        self.store(id).open_log(id, self.modelled(id).name.clone())
    }

    pub fn tick(&self) {
        self.stores.borrow().iter().for_each(|store| store.tick());
    }

    /// Lets ticks pass, with time for the disk between them.
    pub async fn idle(&self, ticks: usize) {
        for _ in 0..ticks {
            self.tick();
            for _ in 0..10 {
                self.disk.pause().await;
            }
        }
    }

    pub async fn start(&self) -> Result<()> {
        let Settings { shard_count, journal_bytes, memory_bytes, max_open_files, .. } =
            self.settings;
        let disk = Rc::new(self.disk.clone());
        let manifest = self.manifest().await?;
        let generation = recover(disk.clone(), ROOT.into(), manifest, shard_count).await?;
        let options = |shard| StoreOptions {
            root: ROOT.into(),
            generation,
            shard,
            shard_count,
            journal_bytes: journal_bytes as u64,
            journal_salt: self.random(..u64::MAX),
            memory_bytes,
            max_open_files,
        };
        let opening = (0..shard_count).map(|shard| Store::open(disk.clone(), options(shard)));
        for store in try_join_all(opening).await? {
            store.tasks().into_iter().for_each(|task| self.spawner.spawn_local(task).unwrap());
            self.stores.borrow_mut().push(store);
        }
        for id in self.ids(Status::Deleted) {
            assert!(self.store(id).log(id).is_none(), "the deleted {id:?} is back");
        }
        try_join_all(self.ids(Status::Doomed).into_iter().map(|id| self.delete(id))).await?;
        for id in self.ids(Status::Live) {
            if let Ok(watermarks) = self.log(id).watermarks() {
                assert_eq!(watermarks.start, Offset(0));
                self.modelled(id).restart_at(watermarks.end);
            }
        }
        Ok(())
    }

    async fn manifest(&self) -> Result<Manifest> {
        if let Some(text) = self.disk.contents(&Path::new(ROOT).join(layout::MANIFEST)) {
            return Ok(Manifest::parse(&text).unwrap());
        }
        let manifest = Manifest {
            cluster_id: Uuid::from_u128(1),
            node_id: 1,
            directory_id: Uuid::from_u128(2),
            generation: 0,
            shard_count: self.random(..2),
        };
        directory::format(Rc::new(self.disk.clone()), ROOT.into(), manifest).await?;
        Ok(manifest)
    }

    pub async fn close(&self) -> Result<()> {
        let stores = self.stores.borrow().clone();
        try_join_all(stores.iter().map(|store| store.close())).await?;
        for log in self.model.borrow_mut().values_mut() {
            log.promise(log.end());
        }
        Ok(())
    }

    /// The live log of that name, which is created on some shard if there is none.
    pub fn log_named(&self, name: &str) -> LogId {
        let mut model = self.model.borrow_mut();
        let live = model.iter().find(|(_, log)| log.name == name && log.status == Status::Live);
        live.map(|(id, _)| *id).unwrap_or_else(|| {
            let id = LogId(model.keys().last().map_or(0, |last| last.0) + self.random(1..4));
            model.insert(id, ModelLog::new(name.to_owned()));
            id
        })
    }

    pub async fn delete(&self, id: LogId) -> Result<()> {
        self.modelled(id).status = Status::Doomed;
        self.store(id).delete(id).await?;
        self.modelled(id).status = Status::Deleted;
        Ok(())
    }

    fn send(&self, id: LogId, batch: &Batch) -> Result<Appended> {
        let header = klamm_wire::batch::BatchHeader { base_offset: Offset(0), ..batch.header };
        let now_ms = 10 * self.modelled(id).end().0;
        let policy = &self.settings.policy;
        match self.store(id).append(&self.log(id), header, &batch.body, policy, now_ms) {
            Ok(appended) => {
                assert_eq!(appended.base_offset, batch.header.base_offset);
                Ok(appended)
            }
            Err(AppendError::Storage(error)) => Err(error),
            Err(refusal) => panic!("{id:?} refuses a batch that is in order: {refusal}"),
        }
    }

    pub fn append(&self, id: LogId, batch: Batch) -> Result<Appended> {
        let appended = self.send(id, &batch)?;
        assert_eq!(appended.original_timestamp, None, "a new batch passed for a retry");
        self.modelled(id).batches.push(batch.into());
        Ok(appended)
    }

    pub fn retry(&self, id: LogId, batch: &Batch) -> Result<Appended> {
        let appended = self.send(id, batch)?;
        assert_eq!(appended.original_timestamp, Some(batch.header.max_timestamp));
        Ok(appended)
    }

    pub async fn acknowledge(&self, id: LogId, appended: Appended) -> Result<()> {
        self.store(id).committed(&self.log(id), appended).await?;
        // A restart keeps whole batches, so this promises all of it.
        self.modelled(id).promise(appended.base_offset + 1);
        Ok(())
    }

    /// The log's end, as a consumer is told it.
    pub fn end(&self, log: &Log) -> Result<Offset> {
        let end = log.watermarks()?.end;
        self.modelled(log.id()).promise(end);
        Ok(end)
    }

    /// Checks one read against the model, and returns where it ended.
    pub async fn read(&self, log: &Rc<Log>, offset: Offset, limit: Limit) -> Result<Offset> {
        let end_before = self.end(log)?;
        let records = self.store(log.id()).read(log, offset, limit).await?;
        let ends = end_before..self.end(log)?;
        let mut bytes = Vec::new();
        for piece in records.pieces {
            // As with sendfile, the file is read some time later.
            bytes.extend_from_slice(&match piece {
                Piece::Memory(bytes) => bytes,
                Piece::File { file, position, len } => file.read_at(position, len).await.unwrap(),
            });
        }
        assert_eq!(bytes.len(), records.len_bytes);
        Ok(self.modelled(log.id()).check_read((offset, limit), (&bytes, records.has_more), ends))
    }

    pub async fn find_by_time(&self, log: &Rc<Log>, timestamp: i64) -> Result<()> {
        let end_before = self.end(log)?;
        let found = self.store(log.id()).find_by_time(log, timestamp).await?;
        let ends = end_before..self.end(log)?;
        self.modelled(log.id()).check_found(timestamp, found, ends);
        Ok(())
    }
}
