"""Framing, version negotiation and the order of replies."""

import struct

import pytest

from harness.batches import batch
from harness.brokers import NODE_ID, Broker
from harness.differential import differential, play
from harness.errors import Error
from harness.probe import Probe
from harness.requests import (
    LATEST,
    api_versions,
    fetch,
    list_offsets,
    metadata,
    produce,
    read,
    time_query,
    write,
)
from harness.wire import (
    API_VERSIONS,
    CLOSED,
    METADATA,
    PRODUCE,
    SERVED,
    Api,
    Fields,
    Pending,
    frame,
)

FEATURE_FIELDS = {"supported_features", "finalized_features", "finalized_features_epoch"}


def about_served_apis(reply: Fields) -> Fields:
    """An ApiVersions reply without what it says about APIs and features that Klamm lacks."""
    keys = [api.key for api in SERVED]
    ranges = {each["api_key"]: each for each in reply["api_keys"] if each["api_key"] in keys}
    rest = {name: value for name, value in reply.items() if name not in FEATURE_FIELDS}
    return rest | {"api_keys": ranges}


@differential(API_VERSIONS)
def test_each_api_is_advertised_with_kafkas_versions(probe: Probe) -> None:
    reply = about_served_apis(probe.call(api_versions()))
    probe.compare("versions", {str(name): str(value) for name, value in reply["api_keys"].items()})
    probe.compare("other fields", reply | {"api_keys": None})
    for api in SERVED:
        # librdkafka before 2.11.1 stops compressing unless Produce v0 is advertised.
        oldest = 0 if api == PRODUCE else api.versions[0]
        advertised = reply["api_keys"][api.key]
        assert (advertised["min_version"], advertised["max_version"]) == (oldest, api.versions[-1])


@differential(API_VERSIONS, since=3)
def test_the_metadata_version_is_a_finalized_feature(probe: Probe) -> None:
    reply = probe.call(api_versions())
    supported, finalized = (
        [each for each in reply.get(field, []) if each["name"] == "metadata.version"]
        for field in ("supported_features", "finalized_features")
    )
    # Kafka can also run at older levels, which Klamm never had.
    probe.compare("newest supported", [each["max_version"] for each in supported])
    probe.compare("finalized", finalized)
    probe.compare("has an epoch", reply.get("finalized_features_epoch", -1) >= 0)


@differential(API_VERSIONS, since=3)
def test_malformed_software_names_are_refused(probe: Probe) -> None:
    for field in ("client_software_name", "client_software_version"):
        for text in ("", "has space", "-leading", "trailing.", "ünïcode"):
            probe.check(f"{field}={text!r}", api_versions(**{field: text}), Error.INVALID_REQUEST)


@differential(API_VERSIONS, since=5)
def test_a_client_that_expected_another_broker_is_told_so(probe: Probe) -> None:
    cluster_id = probe.call(metadata())["cluster_id"]
    right = probe.call(api_versions(cluster_id=cluster_id, node_id=NODE_ID))
    probe.compare("the right broker", right["error_code"])
    for label, cluster, node, expect in [
        ("another node", cluster_id, 7, Error.REBOOTSTRAP_REQUIRED),
        ("another cluster", "elsewhere", NODE_ID, Error.REBOOTSTRAP_REQUIRED),
        ("cluster alone", cluster_id, -1, Error.INVALID_REQUEST),
        ("node alone", None, NODE_ID, Error.INVALID_REQUEST),
    ]:
        probe.check(label, api_versions(cluster_id=cluster, node_id=node), expect)


@differential(API_VERSIONS, until=0)
def test_an_unknown_api_versions_is_answered_in_the_oldest_layout(probe: Probe) -> None:
    for version in (API_VERSIONS.versions[-1] + 1, 0x7FFF, -1):
        data = frame(API_VERSIONS.header(version, 7) + b"a body from the future")
        pending = Pending(API_VERSIONS, 0, 7)
        probe.check_bytes(f"v{version}", data, pending, Error.UNSUPPORTED_VERSION)


@pytest.mark.parametrize("api", [a for a in SERVED if a != API_VERSIONS], ids=lambda api: api.name)
def test_an_unsupported_version_closes_the_connection(
    kafka: Broker, subject: Broker, prefix: str, api: Api
) -> None:
    def scenario(probe: Probe) -> None:
        for version in [*range(-1, api.versions[0]), api.versions[-1] + 1]:
            nearest = min(api.versions, key=lambda served: abs(served - version))
            body = api.body(nearest, {"acks": 1} if api == PRODUCE else {})
            data = frame(api.header(version, 7) + body)
            probe.check_bytes(f"v{version}", data, Pending(api, nearest, 7), CLOSED)

    with Probe(kafka, prefix) as reference, Probe(subject, prefix) as candidate:
        play(scenario, reference, candidate)


@differential(METADATA)
def test_a_malformed_frame_closes_the_connection(probe: Probe) -> None:
    header = METADATA.header(probe.version, 7)
    body = METADATA.body(probe.version, metadata("some-topic").fields)
    huge_count = b"\xff\xff\xff\x7f" if METADATA.is_flexible(probe.version) else b"\x0f\xff\xff\xff"
    for label, data in {
        "negative size": struct.pack(">i", -1),
        "size over the limit": struct.pack(">i", 100 * 1024 * 1024 + 1),
        "HTTP": b"GET / HTTP/1.1\r\n\r\n",
        "empty frame": frame(b""),
        "one byte": frame(header[:1]),
        "header cut before the client id": frame(header[:8]),
        "header cut in the client id": frame(header[:12]),
        "no body": frame(header),
        "body cut short": frame(header + body[:-1]),
        "array longer than the frame": frame(header + huge_count + body),
        "unknown key": frame(struct.pack(">h", 9999) + header[2:] + body),
        "negative key": frame(struct.pack(">h", -1) + header[2:] + body),
        "removed key (LeaderAndIsr)": frame(struct.pack(">h", 4) + header[2:] + body),
        "controller's key (Vote)": frame(struct.pack(">hh", 52, 0) + header[4:] + body),
    }.items():
        probe.check_bytes(label, data, Pending(METADATA, probe.version, 7), CLOSED)


@differential(METADATA)
def test_unusual_but_valid_frames_are_answered(probe: Probe) -> None:
    version = probe.version
    header = METADATA.header(version, 7)
    body = METADATA.body(version, metadata(probe.create().name).fields)
    payloads = {
        "bytes after the body": header + body + b"\0\0\0\1extra",
        "null client id": METADATA.header(version, 7, None) + body,
        "empty client id": METADATA.header(version, 7, "") + body,
        "odd client id": METADATA.header(version, 7, "ü\n%s" * 1000) + body,
    }
    if METADATA.is_flexible(version):
        one_tag = b"\x01\x63\x03abc"
        payloads["unknown tag in the header"] = header[:-1] + one_tag + body
        payloads["unknown tag in the body"] = header + body[:-1] + one_tag
    for label, payload in payloads.items():
        probe.check_bytes(label, frame(payload), Pending(METADATA, version, 7))

    data = frame(METADATA.header(version, -5) + body)
    for byte in data[:-1]:
        probe.connection.write(bytes([byte]))
    probe.check_bytes("byte by byte, negative id", data[-1:], Pending(METADATA, version, -5))


@differential(PRODUCE)
def test_pipelined_requests_take_effect_and_are_answered_in_order(probe: Probe) -> None:
    topic = probe.create(4)
    requests = [fetch(read(topic), min_bytes=1, max_wait_ms=50)]
    for turn in range(12):
        index = turn % 4
        requests += [produce(write(topic, batch(), p)) for p in (index, 3 - index, index)]
        requests.append(list_offsets(time_query(topic, LATEST, index)))
    for number, pending in enumerate([probe.send(request) for request in requests]):
        probe.compare(f"reply {number}", probe.receive(pending))
