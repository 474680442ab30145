//! Shares a fetch's byte limit among its partitions, in their order, whichever shards own them.

use std::rc::Rc;

use klamm_runtime::Reservation;
use klamm_storage::{Limit, Records, Watermarks};
use klamm_wire::{ErrorCode, Offset};

use super::survey::Sighting;
use crate::partition::{Partition, error_code};
use crate::shard::Shard;

/// The others get their turn in later fetches.
const MAX_PARTITIONS_FROM_DISK: usize = 64;
/// However little memory is left for replies, one this small goes straight into the socket.
const MIN_MEMORY_BYTES: usize = 64 << 10;

/// Returns the sightings with the records to send. The first partition that has any gets a whole
/// batch even beyond the limits, so that its consumer makes progress.
pub async fn allot(
    shard: &Rc<Shard>,
    mut sightings: Vec<Result<Sighting, ErrorCode>>,
    max_bytes: usize,
    files: &mut Reservation,
) -> Vec<Result<Sighting, ErrorCode>> {
    // Replies shrink as slow consumers use up the memory, so that nobody has to wait for it.
    let mut memory_left = (shard.memory.replies.available() / 4).max(MIN_MEMORY_BYTES);
    let mut left = max_bytes;
    // Each partition that is read from disk holds its file open until the reply has left.
    let max_files = (shard.reply_files.available() / 2).clamp(1, MAX_PARTITIONS_FROM_DISK);
    let mut is_first = true;
    let (mut places, mut reads) = (Vec::new(), Vec::new());
    for (place, sighting) in sightings.iter_mut().enumerate() {
        let Ok(Sighting { probe, records, most_bytes, .. }) = sighting else { continue };
        let mut share = probe.max_bytes.min(left).min(*most_bytes);
        let mut needs_read = true;
        match records {
            Some(found) if found.len_bytes == 0 => continue,
            Some(found) => {
                share = share.min(memory_left);
                memory_left -= share;
                needs_read = share < found.len_bytes || found.pieces.is_empty();
            }
            None if files.amount() == max_files => share = 0,
            None => files.grow(1),
        }
        if needs_read {
            *records = None;
            if share > 0 || is_first {
                places.push(place);
                reads.push(Ok((
                    probe.log,
                    (probe.offset, Limit { max_bytes: share, at_least_one: is_first }),
                )));
            }
        }
        left -= share;
        is_first = false;
    }
    if reads.is_empty() {
        return sightings;
    }

    for (place, result) in places.into_iter().zip(shard.ask_owners(reads, read).await) {
        match (&mut sightings[place], result) {
            (Ok(sighting), Ok((records, marks))) => {
                (sighting.records, sighting.marks) = (Some(records), marks)
            }
            (sighting, result) => {
                *sighting = Err(result.err().unwrap_or(ErrorCode::UnknownServerError))
            }
        }
    }
    // A first batch that was larger than its share leaves less for the others.
    let mut total = 0;
    for records in sightings.iter_mut().flatten().filter_map(|sighting| sighting.records.as_mut()) {
        if total > 0 && total + records.len_bytes > max_bytes {
            *records = Records::default();
        }
        total += records.len_bytes;
    }
    sightings
}

async fn read(
    partition: Partition,
    (offset, limit): (Offset, Limit),
) -> Result<(Records, Watermarks), ErrorCode> {
    let records = partition.store.read(&partition.log, offset, limit).await.map_err(error_code)?;
    Ok((records, partition.watermarks()?))
}
