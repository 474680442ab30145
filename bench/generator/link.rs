//! A producer's connection to one broker, with the requests that are in flight on it.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use klamm_client::{ClientError, Connection};

use super::accumulator::Batch;
use super::worker::Worker;

#[derive(Default)]
pub struct Link {
    pub connection: Option<Connection>,
    opening: Option<LocalBoxFuture<'static, Result<Connection, ClientError>>>,
    /// It is not opened again before this.
    pub reopen_us: u64,
    pub requests: VecDeque<Request>,
    /// The batches of all `requests`, in order.
    pub batches: VecDeque<Batch>,
}

pub struct Request {
    pub sent_us: u64,
    pub batch_count: usize,
}

impl Link {
    /// Makes progress towards a connection. The task is woken when there may be more.
    pub fn poll_open(
        &mut self,
        context: &mut Context<'_>,
        worker: &Rc<Worker>,
        broker: usize,
    ) -> Result<(), ClientError> {
        let opening = self.opening.get_or_insert_with(|| {
            let worker = worker.clone();
            async move { worker.open(&worker.routes.address(broker)).await }.boxed_local()
        });
        if let Poll::Ready(opened) = opening.poll_unpin(context) {
            self.opening = None;
            self.connection = Some(opened?);
            context.waker().wake_by_ref();
        }
        Ok(())
    }

    pub fn is_opening(&self) -> bool {
        self.opening.is_some()
    }
}
