//! One consumer: it fetches its share of a topic's partitions, and times and checks every record.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join_all, select};
use klamm_client::{Client, ClientError, FetchLimits, Fetched, Fetcher, LogEdge};
use klamm_runtime::{time, yield_now};
use klamm_wire::batch::{BatchError, BatchHeader};
use klamm_wire::{ErrorCode, Offset};

use super::Target;
use super::audit::Reading;
use super::routes::RETRY_PAUSE;
use super::stamp::{Carrier, STAMP_HEADER, Stamp};
use super::worker::Worker;

/// The defaults of Kafka's consumer.
const LIMITS: FetchLimits = FetchLimits {
    max_wait: Duration::from_millis(500),
    response_bytes: 50 << 20,
    partition_bytes: 1 << 20,
};
const MAX_PLAIN_BATCH_BYTES: usize = 256 << 20;
/// After checking this much, it lets the shard's other tasks take a turn.
const TURN_BYTES: usize = 128 << 10;

struct Consumer<'a> {
    worker: &'a Worker,
    topic: usize,
    target: &'a Target,
    partitions: Vec<Assigned>,
    /// The connections still to open, while the coordinator waits for them.
    unopened: Cell<Option<usize>>,
}

struct Assigned {
    index: usize,
    position: Cell<Offset>,
    reading: RefCell<Reading>,
}

pub async fn run(worker: Rc<Worker>, topic: usize, member: usize) {
    let plan = &worker.plan;
    let target = &plan.targets[topic];
    let partitions =
        (member..target.starts.len()).step_by(plan.readers().1).map(|index| Assigned {
            index,
            position: Cell::new(target.starts[index]),
            reading: RefCell::new(Reading::new(topic, index)),
        });
    let unopened = Cell::new((plan.workload.consumers > 0).then_some(0));
    let consumer =
        Consumer { worker: &worker, topic, target, partitions: partitions.collect(), unopened };
    worker.until_closed(consumer.read_to_the_end()).await;
    let readings = consumer.partitions.into_iter().map(|assigned| assigned.reading.into_inner());
    worker.readings.borrow_mut().extend(readings);
    plan.consuming.finish_one();
}

impl Consumer<'_> {
    async fn read_to_the_end(&self) {
        let plan = &self.worker.plan;
        self.worker.changed.until(|| plan.reading.load(SeqCst)).await;
        let finished = async {
            self.worker.changed.until(|| plan.ends.get().is_some()).await;
            let ends = &plan.ends.wait()[self.topic];
            let is_behind = |assigned: &Assigned| assigned.position.get() < ends[assigned.index];
            // Positions move only in this task, so it is polled again whenever they have.
            poll_fn(|_| {
                if self.partitions.iter().any(is_behind) { Poll::Pending } else { Poll::Ready(()) }
            })
            .await;
        };
        select(pin!(self.follow_leaders()), pin!(finished)).await;
    }

    async fn follow_leaders(&self) {
        let Worker { routes, changed, .. } = self.worker;
        loop {
            let generation = routes.generation();
            let led_by = |broker| {
                let is_led =
                    |assigned: &&Assigned| routes.leader(self.topic, assigned.index) == broker;
                (broker, self.partitions.iter().filter(is_led).collect::<Vec<_>>())
            };
            let mut shares: Vec<_> = (0..routes.broker_count()).map(led_by).collect();
            shares.retain(|(_, slots)| !slots.is_empty());
            self.expect_connections(shares.len());
            let sessions = shares.iter().map(|(broker, slots)| self.keep_fetching(*broker, slots));
            let fetching = join_all(sessions).then(|_| std::future::pending::<()>());
            select(pin!(fetching), pin!(changed.until(|| routes.generation() != generation))).await;
        }
    }

    /// Tells the coordinator, once, when no connection is left to open.
    fn expect_connections(&self, count: usize) {
        if self.unopened.get().is_some() {
            self.unopened.set(Some(count).filter(|&count| count > 0));
            if count == 0 {
                self.worker.plan.connecting.finish_one();
            }
        }
    }

    /// One broker's failures do not hold up the partitions of another.
    async fn keep_fetching(&self, broker: usize, slots: &[&Assigned]) {
        loop {
            let Err(error) = self.fetch_from(broker, slots).await;
            let is_out_of_range = error.code() == Some(ErrorCode::OffsetOutOfRange);
            if self.unopened.get().is_some() || !(error.is_passing() || is_out_of_range) {
                self.worker.plan.fail(&error);
            }
            self.worker.count_error(error.name());
            if is_out_of_range && let Err(error) = self.move_into_range(slots).await {
                self.worker.count_error(error.name());
            }
            time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn fetch_from(
        &self,
        broker: usize,
        slots: &[&Assigned],
    ) -> Result<Infallible, ClientError> {
        let plan = &self.worker.plan;
        let connection = self.worker.open(&self.worker.routes.address(broker)).await?;
        self.expect_connections(self.unopened.get().map_or(0, |count| count - 1));
        let mut fetcher = Fetcher::new(connection, LIMITS);
        for assigned in slots {
            fetcher.assign(&self.target.topic, assigned.index as i32, assigned.position.get());
        }
        loop {
            let has_records = |assigned: &&Assigned| {
                self.target.known_end(assigned.index) > assigned.position.get()
            };
            let records_were_ready = slots.iter().any(has_records);
            let sent_us = plan.now_us();
            let answers = fetcher.fetch().await?;
            let arrived_us = plan.now_us();
            if sent_us >= plan.measure_from_us() {
                self.worker.tally.borrow_mut().fetched(records_were_ready, arrived_us - sent_us);
            }
            let mut turn_bytes = 0;
            for answer in answers {
                let assigned = slots[answer.slot];
                self.take_answer(assigned, &answer, arrived_us, &mut turn_bytes).await?;
                fetcher.seek(answer.slot, assigned.position.get());
            }
        }
    }

    async fn take_answer(
        &self,
        assigned: &Assigned,
        answer: &Fetched,
        arrived_us: u64,
        turn_bytes: &mut usize,
    ) -> Result<(), ClientError> {
        let place = || {
            format!(
                "{:?}, partition {}, offset {}",
                self.target.topic.name,
                assigned.index,
                assigned.position.get()
            )
        };
        if let Some(code) = answer.error {
            return Err(ClientError::Refused {
                action: format!("fetch {}", place()),
                code,
                message: None,
            });
        }
        self.target.extend_to(assigned.index, answer.high_watermark);
        for batch in klamm_client::batches(&answer.records) {
            *turn_bytes += batch
                .and_then(|(header, bytes)| self.take_batch(assigned, &header, bytes, arrived_us))
                .map_err(|error| ClientError::Malformed(format!("at {}, {error}", place())))?;
            if *turn_bytes >= TURN_BYTES {
                *turn_bytes = 0;
                yield_now().await;
            }
        }
        Ok(())
    }

    /// Returns the bytes of the values that it read.
    fn take_batch(
        &self,
        assigned: &Assigned,
        header: &BatchHeader,
        bytes: &[u8],
        arrived_us: u64,
    ) -> Result<usize, BatchError> {
        let Worker { plan, decompressor, tally, recent, .. } = self.worker;
        let (mut tally, mut recent) = (tally.borrow_mut(), recent.borrow_mut());
        let mut reading = assigned.reading.borrow_mut();
        let position = assigned.position.get();
        let (is_timed, window) = (plan.workload.consumers > 0, plan.window());
        let producer = plan.producers_by_id.get(&header.producer_id);
        let by_batch =
            producer.map(|&producer| (producer, reading.number_of(producer, header.base_sequence)));
        let mut value_bytes = 0;
        for record in decompressor.borrow_mut().records(bytes, MAX_PLAIN_BATCH_BYTES)? {
            let mut record = record?;
            let read = |bytes: Option<&[u8]>| Stamp::read(bytes?, plan.tag);
            let stamp = match plan.values.carrier {
                Carrier::Value => read(record.value),
                Carrier::Header => record
                    .headers
                    .find(|(name, _)| *name == STAMP_HEADER.as_bytes())
                    .and_then(|(_, value)| read(value)),
                Carrier::Batch => by_batch.map(|(producer, first_number)| {
                    let number =
                        first_number.wrapping_add_signed(record.offset - header.base_offset);
                    Stamp { producer, number, due_us: 0 }
                }),
            };
            let Some(stamp) = stamp.filter(|_| record.offset >= position) else { continue };
            reading.see(stamp.producer, stamp.number);
            value_bytes += record.value.map_or(0, <[u8]>::len);
            recent.consumed += 1;
            if is_timed {
                let latency_us = arrived_us.saturating_sub(stamp.due_us);
                recent.end_to_end.record(latency_us, 1);
                if window.holds(stamp.due_us, arrived_us) {
                    tally.end_to_end.record(latency_us, 1);
                }
            }
        }
        recent.consumed_bytes += value_bytes as u64;
        tally.last_read_us = arrived_us;
        assigned.position.set(position.max(header.next_offset()));
        Ok(value_bytes.max(bytes.len()))
    }

    /// Skips what retention has deleted, or goes back to the end of a log that was cut.
    async fn move_into_range(&self, slots: &[&Assigned]) -> Result<(), ClientError> {
        let plan = &self.worker.plan;
        let mut client = Client::connect(plan.bootstrap.clone(), plan.options()).await?;
        let (_, starts) = client.offsets(&self.target.topic.name, LogEdge::Start).await?;
        let (_, ends) = client.offsets(&self.target.topic.name, LogEdge::End).await?;
        for assigned in slots {
            if let (Some(&start), Some(&end)) =
                (starts.get(assigned.index), ends.get(assigned.index))
            {
                assigned.position.update(|position| position.min(end).max(start));
            }
        }
        Ok(())
    }
}
