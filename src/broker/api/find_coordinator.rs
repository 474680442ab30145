//! There are no coordinators yet. librdkafka uses lz4 only with a broker that serves this API.

use klamm_wire::ErrorCode;
use klamm_wire::messages::find_coordinator_response::Coordinator;
use klamm_wire::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::{Request, message};

const FIRST_BATCHED_VERSION: i16 = 4;

pub async fn handle(
    request: &Request<'_>,
    body: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let code = ErrorCode::CoordinatorNotAvailable.code();
    let reason =
        message("Klamm has no consumer groups or transactions: assign partitions instead.");
    let response = FindCoordinatorResponse::default();
    if request.head.version < FIRST_BATCHED_VERSION {
        return response
            .with_error_code(code)
            .with_error_message(reason)
            .with_node_id((-1).into())
            .with_port(-1);
    }
    let nobody = Coordinator::default()
        .with_error_code(code)
        .with_error_message(reason)
        .with_node_id((-1).into())
        .with_port(-1);
    response.with_coordinators(
        body.coordinator_keys.into_iter().map(|key| nobody.clone().with_key(key)).collect(),
    )
}
