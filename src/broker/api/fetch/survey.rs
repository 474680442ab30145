//! Asks each partition's shard what a fetch would get, and waits there for more.

use std::rc::Rc;

use futures::FutureExt;
use futures::future::{join_all, select_all};
use klamm_storage::{Limit, LogId, Records, Watermarks};
use klamm_wire::{ErrorCode, Offset};

use crate::partition::Partition;
use crate::shard::{ByShard, Shard};

#[derive(Clone, Copy)]
pub struct Probe {
    pub log: LogId,
    pub leader_epoch: i32,
    pub offset: Offset,
    pub last_fetched_epoch: i32,
    pub max_bytes: usize,
}

pub struct Sighting {
    pub probe: Probe,
    pub marks: Watermarks,
    /// The client has records that this log does not: its last epoch here, and where that ends.
    pub diverging: Option<(i32, Offset)>,
    /// Absent if they must come from disk.
    pub records: Option<Records>,
    /// No read can give more than this.
    pub most_bytes: usize,
}

/// What each of a fetch's partitions holds, in the fetch's order.
pub struct Survey(pub Vec<Result<Sighting, ErrorCode>>);

/// A probe with its place in the survey, and the watermarks that it last found.
type Question = (usize, Probe, Option<Watermarks>);
type Answers = Vec<(usize, Result<Sighting, ErrorCode>)>;

impl Survey {
    pub async fn take(
        shard: &Rc<Shard>,
        probes: impl Iterator<Item = Result<Probe, ErrorCode>>,
    ) -> Self {
        let mut questions = ByShard::default();
        let placeholders = probes.enumerate().map(|(place, probe)| {
            let probe = probe?;
            questions.push(shard.owner(probe.log), (place, probe, None));
            Err(ErrorCode::UnknownServerError)
        });
        let mut survey = Self(placeholders.collect());
        let calls = questions
            .into_iter()
            .map(|(owner, questions)| shard.on(owner, |owner| news(owner, questions)));
        join_all(calls).await.into_iter().for_each(|answers| survey.update(answers));
        survey
    }

    pub fn is_worth_sending(&self, min_bytes: usize) -> bool {
        let mut bytes = 0_usize;
        for sighting in &self.0 {
            let Ok(Sighting { diverging: None, records, probe, .. }) = sighting else {
                return true;
            };
            bytes = bytes.saturating_add(match records {
                Some(records) if records.has_more => records.len_bytes.max(probe.max_bytes),
                Some(records) => records.len_bytes,
                None => probe.max_bytes.max(1),
            });
        }
        bytes >= min_bytes || self.0.is_empty()
    }

    /// Keeps the survey current until it is worth sending. Dropping this ends the shards' waits.
    pub async fn wait_for(&mut self, shard: &Rc<Shard>, min_bytes: usize) {
        while !self.is_worth_sending(min_bytes) {
            let mut questions = ByShard::default();
            for (place, seen) in self.0.iter_mut().flatten().enumerate() {
                // A long wait must not keep the cache's memory alive. They are read again later.
                seen.records.iter_mut().for_each(|records| records.pieces.clear());
                questions.push(shard.owner(seen.probe.log), (place, seen.probe, Some(seen.marks)));
            }
            let calls = (questions.into_iter()).map(|(owner, questions)| {
                Box::pin(shard.on(owner, |owner| news(owner, questions)))
            });
            let (answers, _, others) = select_all(calls).await;
            self.update(answers);
            others
                .into_iter()
                .filter_map(FutureExt::now_or_never)
                .for_each(|answers| self.update(answers));
        }
    }

    fn update(&mut self, answers: Answers) {
        for (place, answer) in answers {
            self.0[place] = answer;
        }
    }
}

/// Waits until some partitions differ from what the asker last saw, and looks at those.
async fn news(shard: Rc<Shard>, questions: Vec<Question>) -> Answers {
    let partitions: Vec<_> =
        questions.iter().map(|(_, probe, _)| shard.partition(probe.log)).collect();
    loop {
        let changed =
            questions.iter().zip(&partitions).filter_map(|(&(place, probe, seen), partition)| {
                let partition = partition.as_ref().map_err(|error| *error);
                match partition.and_then(|partition| Ok((partition, partition.watermarks()?))) {
                    Ok((_, marks)) if seen == Some(marks) => None,
                    found => Some((
                        place,
                        found.and_then(|(partition, marks)| look(partition, marks, probe)),
                    )),
                }
            });
        let answers: Answers = changed.collect();
        if !answers.is_empty() {
            return answers;
        }
        select_all(partitions.iter().flatten().map(|partition| partition.log.changed())).await;
    }
}

fn look(partition: &Partition, marks: Watermarks, probe: Probe) -> Result<Sighting, ErrorCode> {
    if probe.offset < marks.start {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    if probe.last_fetched_epoch >= 0 {
        let ours = partition.log.end_of_epoch(probe.last_fetched_epoch, probe.leader_epoch);
        let (epoch, end) = ours.ok_or(ErrorCode::OffsetOutOfRange)?;
        if epoch < probe.last_fetched_epoch || end < probe.offset {
            let records = Some(Records::default());
            return Ok(Sighting {
                probe,
                marks,
                diverging: Some((epoch, end)),
                records,
                most_bytes: 0,
            });
        }
    }
    if probe.offset > marks.end {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    let limit = Limit { max_bytes: probe.max_bytes, at_least_one: true };
    let records = partition.log.read_from_memory(probe.offset, limit);
    let most_bytes = (records.as_ref())
        .map_or_else(|| partition.log.most_bytes_from(probe.offset), |found| found.len_bytes);
    Ok(Sighting { probe, marks, diverging: None, records, most_bytes })
}
