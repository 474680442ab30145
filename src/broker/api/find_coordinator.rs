//! There are no coordinators yet. librdkafka uses lz4 only with a broker that serves this API.

use std::sync::Once;

use klamm_wire::ErrorCode;
use klamm_wire::messages::find_coordinator_response::Coordinator;
use klamm_wire::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::{Request, message};

const FIRST_BATCHED_VERSION: i16 = 4;
const FIRST_SHARE_VERSION: i16 = 6;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

pub async fn handle(
    request: &Request<'_>,
    body: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let last_key_type =
        if request.head.version >= FIRST_SHARE_VERSION { SHARE } else { TRANSACTION };
    let (error, reason) = match (GROUP..=last_key_type).contains(&body.key_type) {
        true => (
            ErrorCode::CoordinatorNotAvailable,
            "Klamm has no consumer groups or transactions: assign partitions instead.",
        ),
        false => (ErrorCode::InvalidRequest, "This version has no such key type."),
    };
    static TOLD: Once = Once::new();
    if error == ErrorCode::CoordinatorNotAvailable {
        TOLD.call_once(|| {
            tracing::warn!("a client asked for a coordinator, and will wait in vain. {reason}")
        });
    }
    let (code, reason) = (error.code(), message(reason));
    let response = FindCoordinatorResponse::default();
    if request.head.version < FIRST_BATCHED_VERSION {
        return response
            .with_error_code(code)
            .with_error_message(reason)
            .with_node_id((-1).into())
            .with_port(-1);
    }
    let nobody =
        Coordinator::default().with_error_code(code).with_node_id((-1).into()).with_port(-1);
    // Only the first has the message, so that a reply is not many times its request's size.
    let mut reason = reason;
    let answer = |key| nobody.clone().with_key(key).with_error_message(reason.take());
    response.with_coordinators(body.coordinator_keys.into_iter().map(answer).collect())
}
