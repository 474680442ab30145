use bytes::Bytes;
use klamm_config::format_uuid;
use klamm_wire::ErrorCode;
use klamm_wire::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use klamm_wire::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use klamm_wire::protocol::{Message, StrBytes, VersionRange};
use klamm_wire::request::decode;

use super::{Reply, Request, SERVED, includes};
use crate::connection::Disconnect;

const FIRST_SOFTWARE_NAME_VERSION: i16 = 3;
/// The `metadata.version` from which tools tell what Kafka release a broker behaves like.
const KAFKA_4_4: i16 = 33;

pub fn handle(request: &Request<'_>, body: Bytes) -> Result<Reply, Disconnect> {
    let version = request.head.version;
    let response = ApiVersionsResponse::default();
    if !includes(ApiVersionsRequest::VERSIONS, version) {
        // In the oldest layout, which any client can read before it retries.
        let response = response
            .with_error_code(ErrorCode::UnsupportedVersion.code())
            .with_api_keys(vec![advertise((ApiKey::ApiVersions, ApiVersionsRequest::VERSIONS))]);
        return request.reply(0, &response);
    }
    let response = match check(request, &decode(body, version)?) {
        Ok(()) => with_features(request, response).with_api_keys(SERVED.map(advertise).into()),
        Err(error) => response.with_error_code(error.code()),
    };
    request.reply(version, &response)
}

fn with_features(request: &Request<'_>, response: ApiVersionsResponse) -> ApiVersionsResponse {
    let name = StrBytes::from_static_str("metadata.version");
    let supported =
        SupportedFeatureKey::default().with_min_version(KAFKA_4_4).with_max_version(KAFKA_4_4);
    let finalized = FinalizedFeatureKey::default()
        .with_min_version_level(KAFKA_4_4)
        .with_max_version_level(KAFKA_4_4);
    response
        .with_supported_features(vec![supported.with_name(name.clone())])
        .with_finalized_features(vec![finalized.with_name(name)])
        .with_finalized_features_epoch(request.shard.topics.borrow().metadata.version() as i64)
}

fn advertise((api, versions): (ApiKey, VersionRange)) -> ApiVersion {
    // Older librdkafka compresses only if it sees Produce v0, which no client sends.
    let min_version = if api == ApiKey::Produce { 0 } else { versions.min };
    ApiVersion::default()
        .with_api_key(api as i16)
        .with_min_version(min_version)
        .with_max_version(versions.max)
}

fn check(request: &Request<'_>, body: &ApiVersionsRequest) -> Result<(), ErrorCode> {
    let labels = [&body.client_software_name, &body.client_software_version];
    if request.head.version >= FIRST_SOFTWARE_NAME_VERSION
        && !labels.iter().all(|label| is_label(label))
    {
        return Err(ErrorCode::InvalidRequest);
    }
    let node = &request.shard.node;
    match (&body.cluster_id, body.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (Some(_), -1) => Err(ErrorCode::InvalidRequest),
        (Some(cluster), id)
            if **cluster == format_uuid(node.cluster_id) && id == node.config.node_id =>
        {
            Ok(())
        }
        // The client meant another broker, which once had this address.
        _ => Err(ErrorCode::RebootstrapRequired),
    }
}

fn is_label(label: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    label.starts_with(is_plain)
        && label.ends_with(is_plain)
        && label.chars().all(|letter| is_plain(letter) || letter == '.' || letter == '-')
}
