//! Segments roll when their topic says so, and hold nothing but Kafka's batches.

use std::path::Path;

use rdkafka::producer::BaseRecord;

use crate::harness::records::{numbers, value};
use crate::harness::{Broker, Consumer, KIB, MIB, Producer, SMALL_SEGMENTS, files};

fn base_offset(segment: &Path) -> i64 {
    segment.file_stem().unwrap().to_str().unwrap().parse().unwrap()
}

#[test]
fn a_segment_rolls_when_the_next_batch_would_not_fit() {
    let mut broker = Broker::started();
    broker.connect().create_topic("events", 1, &[SMALL_SEGMENTS]);
    let mut producer = Producer::new(&broker, &[("batch.num.messages", "50")]);
    (0..5000).for_each(|number| producer.send_numbered("events", 0, number, KIB));
    producer.flush();
    assert_eq!(Consumer::new(&broker, "events", 0, &[]).take_numbers(5000), numbers(0..5000));
    broker.stop();

    let segments = files::segments(&broker.path("data/events-0"));
    assert!(segments.len() >= 5, "{segments:?}");
    for [closed, next] in segments.array_windows() {
        let headers = files::headers_in(closed);
        assert_eq!(headers[0].base_offset.0, base_offset(closed));
        assert_eq!(headers.last().unwrap().next_offset().0, base_offset(next));
        let size_bytes: usize = headers.iter().map(|header| header.size_bytes).sum();
        assert!((MIB - 52 * KIB..=MIB).contains(&size_bytes), "{closed:?} has {size_bytes} bytes");
    }
}

#[test]
fn a_segment_rolls_by_the_age_of_its_first_record_even_across_a_kill() {
    let mut broker = Broker::started();
    broker.connect().create_topic("events", 1, &[("segment.ms", "60000")]);
    let mut producer = Producer::new(&broker, &[]);
    for (number, time_ms) in (0..).zip([1000, 30_000, 61_000, 61_001, 100_000, 200_000]) {
        if number == 3 {
            broker.crash_and_restart();
        }
        let payload = value(number, 8 * KIB);
        producer.send(BaseRecord::to("events").payload(&payload[..]).timestamp(time_ms));
        producer.flush();
    }
    assert_eq!(Consumer::new(&broker, "events", 0, &[]).take_numbers(6), numbers(0..6));
    broker.stop();

    let segments = files::segments(&broker.path("data/events-0"));
    assert_eq!(segments.iter().map(|path| base_offset(path)).collect::<Vec<_>>(), [0, 3, 5]);
}
