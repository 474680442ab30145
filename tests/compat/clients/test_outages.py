"""Producers and consumers that stay open while their broker goes down and comes back."""

import signal
from collections.abc import Callable

from harness.brokers import Broker
from harness.drivers import Driver
from harness.probe import Probe
from harness.waiting import wait_for

from .test_libraries import in_order, numbered

ROUND = 1000


def test_clients_carry_on_without_loss_or_duplicates(
    new_broker: Callable[..., Broker], drivers: dict[str, Driver]
) -> None:
    """All libraries share one broker, so that it need restart only once for each outage."""
    with new_broker("subject", "outages") as broker, Probe(broker, "outage") as probe:
        topics = {
            driver: probe.create(1, {"segment.bytes": "1048576"}) for driver in drivers.values()
        }
        for driver, topic in topics.items():
            driver.open_producer(broker.address)
            driver.open_consumer(broker.address, topic.name)
        sent = read = 0

        def send_round() -> None:
            nonlocal sent
            for start in range(sent, sent + ROUND, 100):
                for driver, topic in topics.items():
                    driver.send(topic.name, numbered(range(start, start + 100)))
            sent += ROUND

        def read_all() -> None:
            nonlocal read
            expected = in_order(numbered(range(read, sent)), read)
            for driver in topics:
                assert driver.poll(sent - read) == expected, driver.library
            read = sent

        def backlog_is_moving() -> bool:
            return any(probe.end_offset(topic) > read for topic in topics.values())

        for go_down in (broker.stop, broker.kill):
            send_round()
            read_all()
            # Build up a backlog, so that the broker goes down with writes in flight.
            broker.process.send_signal(signal.SIGSTOP)
            send_round()
            broker.process.send_signal(signal.SIGCONT)
            wait_for("the first write of the backlog", backlog_is_moving)
            go_down()
            broker.start()
            probe.reconnect()
        send_round()
        read_all()

        for driver, topic in topics.items():
            assert driver.close_producer() == list(range(sent)), driver.library
            driver.close_consumer()
            assert probe.end_offset(topic) == sent, driver.library
