//! What a producer does with acknowledgements, refusals and broken connections.

use std::task::{Context, Poll};

use klamm_client::{Ack, ClientError, Reply, error_name};
use klamm_wire::ErrorCode;

use super::{Producer, RETRY_PAUSE_US};
use crate::generator::accumulator::Batch;
use crate::units;

impl Producer {
    pub(super) fn receive(
        &mut self,
        context: &mut Context<'_>,
        broker: usize,
    ) -> Result<(), ClientError> {
        while let Some(connection) = &mut self.links[broker].connection
            && let Poll::Ready(reply) = connection.poll_reply(context)?
        {
            self.take_reply(broker, reply)?;
        }
        Ok(())
    }

    fn take_reply(&mut self, broker: usize, reply: Reply) -> Result<(), ClientError> {
        let worker = self.worker.clone();
        let now_us = worker.plan.now_us();
        let mut acks = worker.acks.borrow_mut();
        reply.for_each_ack(|ack| {
            if let Some(place) = acks.get_mut(ack.partition as usize) {
                *place = Some(ack);
            }
        })?;
        let request = self.links[broker].requests.pop_front().expect("a reply has its request");
        worker.tally.borrow_mut().requests +=
            u64::from(self.measured.holds(request.sent_us, now_us));
        for _ in 0..request.batch_count {
            let batches = &mut self.links[broker].batches;
            let ack = acks[batches[0].partition as usize].take();
            let ack =
                ack.ok_or_else(|| ClientError::Malformed("it leaves out a partition".into()))?;
            let batch = batches.pop_front().expect("it was just looked at");
            match ack.result {
                Ok(base_offset) => {
                    let end = base_offset + batch.records.len() as i64;
                    worker.plan.targets[self.topic].extend_to(batch.partition as usize, end);
                    self.acknowledge(batch, now_us);
                }
                Err(ErrorCode::DuplicateSequenceNumber) => self.acknowledge(batch, now_us),
                Err(code) => self.take_refusal(batch, code, ack, now_us),
            }
        }
        Ok(())
    }

    pub(super) fn acknowledge(&mut self, batch: Batch, now_us: u64) {
        let (mut tally, mut recent) =
            (self.worker.tally.borrow_mut(), self.worker.recent.borrow_mut());
        tally.acknowledge(&mut recent, &batch, now_us, self.measured);
        self.accumulator.settle(batch);
    }

    fn take_refusal(&mut self, batch: Batch, code: ErrorCode, ack: Ack, now_us: u64) {
        // A gap in the sequence is expected behind a batch that has to be sent again.
        let follows_a_failure = self.accumulator.is_held(batch.partition)
            && matches!(code, ErrorCode::OutOfOrderSequenceNumber | ErrorCode::UnknownProducerId);
        let name = &self.worker.plan.targets[self.topic].topic.name;
        let size = units::size(batch.sent.map_or(0, |(_, wire_bytes)| wire_bytes as u64));
        let error = ClientError::Refused {
            action: format!("produce a batch of {size} to {name:?}, partition {}", batch.partition),
            code,
            message: ack.message.map(|text| text.to_string()),
        };
        if !code.is_retriable() && !follows_a_failure {
            self.worker.plan.fail(&error);
        }
        self.accumulator.retry(batch);
        self.note_error(error_name(code), &error, now_us);
    }

    pub(super) fn break_link(&mut self, broker: usize, error: &ClientError) {
        let now_us = self.worker.plan.now_us();
        let link = std::mem::take(&mut self.links[broker]);
        link.batches.into_iter().for_each(|batch| self.accumulator.retry(batch));
        self.links[broker].reopen_us = now_us + RETRY_PAUSE_US;
        if !error.is_passing() {
            self.worker.plan.fail(error);
        }
        self.note_error(error.name(), error, now_us);
    }

    fn note_error(&mut self, name: String, error: &ClientError, now_us: u64) {
        self.worker.count_error(name);
        self.last_error = error.to_string();
        self.needs_routing = true;
        self.review_us = self.review_us.min(now_us + RETRY_PAUSE_US);
    }
}
