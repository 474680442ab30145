//! How a producer builds its requests and sends them.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;

use klamm_client::{Acks, ClientError};

use super::{NEVER, Producer};
use crate::generator::link::{Link, Request};

/// One turn builds about this many bytes for each broker.
const TURN_BYTES: usize = 256 << 10;

impl Producer {
    /// Sends the requests that were built for the broker, and returns when to look again.
    pub(super) fn send(
        &mut self,
        context: &mut Context<'_>,
        broker: usize,
        now_us: u64,
        flush: bool,
    ) -> Result<u64, ClientError> {
        let link = &mut self.links[broker];
        if link.connection.is_none() {
            if !link.is_opening() && self.accumulator.due_us(broker, flush).is_none() {
                return Ok(NEVER);
            }
            if now_us < link.reopen_us {
                return Ok(link.reopen_us);
            }
            link.poll_open(context, &self.worker, broker)?;
        }
        let Some(connection) = &mut link.connection else { return Ok(NEVER) };
        let is_flushed = connection.poll_flush(context)?.is_ready();
        let workload = &self.worker.plan.workload;
        if workload.acks == Acks::None && is_flushed && !link.requests.is_empty() {
            let sent_us = self.worker.plan.now_us();
            let measured = link
                .requests
                .drain(..)
                .filter(|request| self.measured.holds(request.sent_us, sent_us));
            self.worker.tally.borrow_mut().requests += measured.count() as u64;
            while let Some(batch) = self.links[broker].batches.pop_front() {
                self.acknowledge(batch, sent_us);
            }
            return Ok(0);
        }
        let expiry_us =
            link.requests.front().map_or(NEVER, |oldest| oldest.sent_us + self.timeout_us);
        if expiry_us <= now_us {
            let address = connection.address().into();
            return Err(ClientError::TimedOut { address, limit: workload.timeout });
        }
        let can_send = is_flushed && link.requests.len() < workload.max_in_flight;
        match self.accumulator.due_us(broker, flush) {
            Some(due_us) if can_send || due_us > now_us => Ok(due_us.min(expiry_us)),
            Some(_) => {
                self.accumulator.block(broker);
                Ok(expiry_us)
            }
            None => Ok(expiry_us),
        }
    }

    pub(super) fn build_requests(
        &mut self,
        broker: usize,
        now_us: u64,
        flush: bool,
    ) -> Result<(), ClientError> {
        let Self { worker, accumulator, .. } = self;
        let (plan, workload) = (&worker.plan, &worker.plan.workload);
        let Link { connection: Some(connection), requests, batches, .. } = &mut self.links[broker]
        else {
            return Ok(());
        };
        let timeout_ms = (self.timeout_us / 1000).try_into().unwrap_or(i32::MAX);
        let topic = &plan.targets[self.topic].topic;
        let mut turn_bytes = connection.unsent_bytes();
        while turn_bytes < TURN_BYTES
            && requests.len() < workload.max_in_flight
            && accumulator.due_us(broker, flush).is_some_and(|due_us| due_us <= now_us)
        {
            let first = batches.len();
            accumulator.take_request(broker, now_us, batches);
            let batch_count = batches.len() - first;
            let mut frame = connection.produce(topic, workload.acks, timeout_ms, batch_count)?;
            let (mut packer, mut request_bytes) = (worker.packer.borrow_mut(), 0);
            for batch in batches.range_mut(first..) {
                let wire_bytes = packer.pack(plan, self.index, batch, &mut frame);
                batch.sent.get_or_insert((NEVER, wire_bytes));
                request_bytes += wire_bytes;
                turn_bytes += batch.plain_bytes;
            }
            let sent_us = plan.now_us();
            for (first_sent_us, _) in
                batches.range_mut(first..).filter_map(|batch| batch.sent.as_mut())
            {
                *first_sent_us = sent_us.min(*first_sent_us);
            }
            requests.push_back(Request { sent_us, batch_count });
            let sent_bytes =
                plan.sent_bytes.fetch_add(request_bytes as u64, Relaxed) + request_bytes as u64;
            if workload.throughput.is_none() && sent_bytes >= workload.data_limit_bytes {
                plan.stop.no_later_than(now_us, now_us, NEVER);
                break;
            }
        }
        Ok(())
    }
}
