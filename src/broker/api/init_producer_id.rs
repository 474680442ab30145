use klamm_wire::ErrorCode;
use klamm_wire::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Request;
use crate::shard::Shard;

pub async fn handle(request: &Request<'_>, body: InitProducerIdRequest) -> InitProducerIdResponse {
    let result = match &body.transactional_id {
        _ if (*body.producer_id == -1) != (body.producer_epoch == -1) => {
            Err(ErrorCode::InvalidRequest)
        }
        Some(id) if id.is_empty() => Err(ErrorCode::InvalidRequest),
        Some(_) => Err(ErrorCode::NotCoordinator),
        // Without a transactional id every call gets a new id, whatever the producer had before.
        None => next_id(request.shard).await,
    };
    let response = InitProducerIdResponse::default();
    match result {
        Ok(id) => response.with_producer_id(id.into()).with_producer_epoch(0),
        Err(error) => response
            .with_error_code(error.code())
            .with_producer_id((-1).into())
            .with_producer_epoch(-1),
    }
}

async fn next_id(shard: &Shard) -> Result<i64, ErrorCode> {
    let mut unused = shard.unused_producer_ids.lock().await;
    if unused.is_empty() {
        let block = shard.node.controller.allocate_producer_ids().await;
        *unused = block.unwrap_or_default();
    }
    // Clients retry this error.
    unused.next().ok_or(ErrorCode::CoordinatorLoadInProgress)
}
