use indexmap::IndexSet;
use klamm_cluster::{Refusal, TopicRef};
use klamm_wire::ErrorCode;
use klamm_wire::messages::delete_topics_response::DeletableTopicResult;
use klamm_wire::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use uuid::Uuid;

use super::{Request, message, repeated, text};

const FIRST_DISABLED_ERROR_VERSION: i16 = 3;

/// A topic as the request gives it.
type Named = (Option<TopicName>, Uuid);

pub async fn handle(request: &Request<'_>, body: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let shard = request.shard;
    let by_name = body.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let all: Vec<Named> =
        by_name.chain(body.topics.into_iter().map(|topic| (topic.name, topic.topic_id))).collect();
    let duplicates = repeated(&all);
    let distinct: IndexSet<_> = all.iter().collect();

    let metadata = shard.topics.borrow().metadata.clone();
    let id_of = |(name, id): &Named| match name {
        Some(name) => metadata.topic(name).filter(|_| id.is_nil()).map(|topic| topic.id),
        None => Some(*id),
    };
    let named_both_ways = repeated(distinct.iter().copied().filter_map(id_of));

    let mut responses = Vec::new();
    let (mut accepted, mut targets) = (Vec::new(), Vec::new());
    for named in distinct {
        if let Some(id) = id_of(named).filter(|id| named_both_ways.contains(id)) {
            // One result, with the name and the id, answers both entries.
            if let (Some(name), Err(refusal)) = (&named.0, target(request, named, true)) {
                responses.push(refused(&(Some(name.clone()), id), &refusal));
            }
            continue;
        }
        match target(request, named, duplicates.contains(named)) {
            Ok(target) => {
                accepted.push(named);
                targets.push(target);
            }
            Err(refusal) => responses.push(refused(named, &refusal)),
        }
    }

    let outcome = shard.node.controller.delete_topics(targets).await;
    shard.await_published(outcome.version).await;
    responses.extend(accepted.into_iter().zip(outcome.results).map(|(named, result)| {
        match result {
            Ok(topic) => DeletableTopicResult::default()
                .with_name(Some(text(&topic.name).into()))
                .with_topic_id(topic.id),
            Err(refusal) => refused(named, &refusal),
        }
    }));
    DeleteTopicsResponse::default().with_responses(responses)
}

fn target(
    request: &Request<'_>,
    (name, id): &Named,
    is_repeated: bool,
) -> Result<TopicRef, Refusal> {
    let invalid = |reason| Err(Refusal::new(ErrorCode::InvalidRequest, reason));
    if !request.shard.node.config.delete_topic_enable {
        let reason = "This broker runs with delete.topic.enable=false.";
        return match request.head.version < FIRST_DISABLED_ERROR_VERSION {
            true => invalid(reason),
            false => Err(Refusal::new(ErrorCode::TopicDeletionDisabled, reason)),
        };
    }
    match (name, id.is_nil()) {
        (None, true) | (Some(_), false) => invalid("Give either a topic's name or its id."),
        _ if is_repeated => invalid("The request names this topic twice."),
        (Some(name), true) => Ok(TopicRef::Name(name.to_string())),
        (None, false) => Ok(TopicRef::Id(*id)),
    }
}

fn refused((name, id): &Named, refusal: &Refusal) -> DeletableTopicResult {
    DeletableTopicResult::default()
        .with_name(name.clone())
        .with_topic_id(*id)
        .with_error_code(refusal.code.code())
        .with_error_message(message(&refusal.message))
}
