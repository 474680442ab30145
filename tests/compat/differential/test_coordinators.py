"""FindCoordinator and InitProducerId, on brokers that have no coordinator."""

from harness.differential import differential
from harness.errors import Error
from harness.probe import Probe
from harness.requests import Request, init_producer_id
from harness.wire import FIND_COORDINATOR, INIT_PRODUCER_ID

GROUP, TRANSACTION, SHARE = 0, 1, 2


def find(*keys: str, key_type: int = GROUP) -> Request:
    both_ways = {"key": keys[0] if keys else "", "coordinator_keys": list(keys)}
    return Request(FIND_COORDINATOR, both_ways | {"key_type": key_type})


@differential(FIND_COORDINATOR)
def test_no_coordinator_is_available(probe: Probe) -> None:
    unavailable = Error.COORDINATOR_NOT_AVAILABLE
    probe.check("group", find("group"), unavailable)
    probe.check("empty key", find(""), unavailable)
    probe.check("transaction", find("id", key_type=TRANSACTION), unavailable)
    if probe.version >= 4:
        probe.check("several keys, one twice", find("b", "a", "b"), unavailable)
        probe.check("no keys", find())


@differential(FIND_COORDINATOR, since=1)
def test_key_types_are_checked(probe: Probe) -> None:
    probe.check("unknown type", find("key", key_type=9), Error.INVALID_REQUEST)
    expect = Error.COORDINATOR_NOT_AVAILABLE if probe.version >= 6 else Error.INVALID_REQUEST
    probe.check("share", find("group:AAAAAAAAAAAAAAAAAAAAAg:0", key_type=SHARE), expect)


@differential(INIT_PRODUCER_ID)
def test_each_idempotent_producer_gets_a_new_id(probe: Probe) -> None:
    known = probe.new_producer_id()
    probe.compare("an earlier id", {"producer_id": known})
    probe.check("first", init_producer_id())
    probe.check("second", init_producer_id())
    probe.check("any timeout", init_producer_id(transaction_timeout_ms=-1))
    probe.check("with its old id", init_producer_id(producer_id=known, producer_epoch=0))


@differential(INIT_PRODUCER_ID, since=3)
def test_an_id_and_an_epoch_come_together(probe: Probe) -> None:
    probe.check("id alone", init_producer_id(producer_id=5), Error.INVALID_REQUEST)
    probe.check("epoch alone", init_producer_id(producer_epoch=5), Error.INVALID_REQUEST)


@differential(INIT_PRODUCER_ID)
def test_a_transactional_id_gets_no_producer_id(probe: Probe) -> None:
    probe.check("empty", init_producer_id(transactional_id=""), Error.INVALID_REQUEST)
    probe.check("named", init_producer_id(transactional_id="id"), Error.NOT_COORDINATOR)
