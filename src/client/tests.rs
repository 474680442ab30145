//! The client against scripted brokers, whose bytes kafka-protocol reads and writes.

use std::future::poll_fn;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use klamm_wire::batch::{BatchBuilder, BatchError, Codec};
use klamm_wire::messages::api_versions_response::ApiVersion;
use klamm_wire::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use klamm_wire::messages::{
    ApiKey, ApiVersionsResponse, FetchRequest, FetchResponse, ProduceRequest, ProduceResponse,
};
use klamm_wire::protocol::{Encodable, HeaderVersion, Request};
use klamm_wire::request::{self, RequestHead};
use klamm_wire::{ErrorCode, Offset};
use uuid::Uuid;

use super::*;

const OPTIONS: Options = Options { client_id: "test", timeout: Duration::from_secs(60) };

struct Peer(TcpStream);

impl Peer {
    fn frame(&mut self) -> (RequestHead, Bytes) {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame).unwrap();
        let mut frame = Bytes::from(frame);
        (RequestHead::parse(&mut frame).unwrap(), frame)
    }

    fn request<R: Request>(&mut self) -> (RequestHead, R) {
        let (head, mut body) = self.frame();
        let request = R::decode(&mut body, head.version).unwrap();
        assert_eq!((head.api_key, body.len()), (R::KEY, 0));
        (head, request)
    }

    fn reply(&mut self, head: &RequestHead, response: &(impl Encodable + HeaderVersion)) {
        let frame = request::encode_response(head.correlation_id, head.version, response);
        self.0.write_all(&frame.unwrap()).unwrap();
    }

    fn serve_only(&mut self, api: ApiKey, max_version: i16) {
        let (head, _) = self.frame();
        let served = ApiVersion::default().with_api_key(api as i16).with_max_version(max_version);
        self.reply(&head, &ApiVersionsResponse::default().with_api_keys(vec![served]));
    }
}

fn converse<F: Future<Output: Send> + 'static>(
    broker: impl FnOnce(Peer) + Send + 'static,
    client: impl FnOnce(String) -> F + Send + 'static,
) -> F::Output {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let broker = std::thread::spawn(move || broker(Peer(listener.accept().unwrap().0)));
    let cpu = klamm_runtime::host::allowed_cpus().unwrap()[0];
    let output = klamm_runtime::run_on_new_shard("test", cpu, || client(address)).unwrap();
    broker.join().unwrap();
    output
}

fn topic() -> Topic {
    Topic { name: "t".into(), id: Uuid::from_u128(7), leaders: Vec::new() }
}

#[test]
fn overlapping_produce_requests_are_understood_at_every_version() {
    for version in 3..=13 {
        let large = Bytes::from(vec![7; 3 << 20]);
        let sent = [(4, Some(Bytes::from("small"))), (9, Some(large.clone()))];
        let broker = move |mut peer: Peer| {
            peer.serve_only(ApiKey::Produce, version);
            let requests = [peer.request::<ProduceRequest>(), peer.request()];
            for (base_offset, (head, request)) in (10..).zip(requests) {
                assert_eq!((head.version, request.acks, request.timeout_ms), (version, -1, 500));
                let data = &request.topic_data[0];
                assert!(data.name.as_str() == "t" || data.topic_id == topic().id);
                let batches =
                    data.partition_data.iter().map(|data| (data.index, data.records.clone()));
                assert!(batches.eq(sent.clone()));
                let answer = |index| PartitionProduceResponse::default().with_index(index);
                let answers = vec![
                    answer(9).with_error_code(6).with_error_message(Some("moved".into())),
                    answer(4).with_base_offset(base_offset),
                ];
                let answers = TopicProduceResponse::default().with_partition_responses(answers);
                peer.reply(&head, &ProduceResponse::default().with_responses(vec![answers]));
            }
        };
        let acks = converse(broker, async move |address| {
            let mut connection = Connection::open(&address, OPTIONS).await.unwrap();
            for _ in 0..2 {
                let mut frame = connection.produce(&topic(), Acks::All, 500, 2).unwrap();
                frame.copy(4, b"small");
                frame.attach(9, large.clone());
            }
            poll_fn(|context| connection.poll_flush(context)).await.unwrap();
            let mut acks = Vec::new();
            for _ in 0..2 {
                let reply = poll_fn(|context| connection.poll_reply(context)).await.unwrap();
                reply.for_each_ack(|ack| acks.push(ack)).unwrap();
            }
            acks
        });
        let moved = (9, Err(ErrorCode::NotLeaderOrFollower));
        let results: Vec<_> = acks.iter().map(|ack| (ack.partition, ack.result)).collect();
        assert_eq!(results, [moved, (4, Ok(Offset(10))), moved, (4, Ok(Offset(11)))]);
        assert_eq!(acks[0].message.is_some(), version >= 8);
    }
}

#[test]
fn a_session_is_told_only_what_moved_and_is_rebuilt_when_the_broker_forgets_it() {
    let broker = |mut peer: Peer| {
        peer.serve_only(ApiKey::Fetch, 99);
        let forgotten = ErrorCode::FetchSessionIdNotFound.code();
        let script = [
            ((0, 0, vec![(0, 5), (1, 6)]), 0),
            ((42, 1, vec![(1, 8)]), forgotten),
            ((0, 0, vec![(0, 5), (1, 8)]), 0),
        ];
        for (expected, error_code) in script {
            let (head, request) = peer.request::<FetchRequest>();
            let asked = request.topics[0].partitions.iter();
            let asked = asked.map(|asked| (asked.partition, asked.fetch_offset)).collect();
            assert_eq!((request.session_id, request.session_epoch, asked), expected);
            let response = FetchResponse::default().with_session_id(42);
            peer.reply(&head, &response.with_error_code(error_code));
        }
    };
    converse(broker, async |address| {
        let limits =
            FetchLimits { max_wait: Duration::ZERO, response_bytes: 1, partition_bytes: 1 };
        let mut fetcher = Fetcher::new(Connection::open(&address, OPTIONS).await.unwrap(), limits);
        fetcher.assign(&topic(), 0, Offset(5));
        let slot = fetcher.assign(&topic(), 1, Offset(6));
        fetcher.fetch().await.unwrap();
        fetcher.seek(slot, Offset(8));
        fetcher.fetch().await.unwrap();
    });
}

#[test]
fn a_server_of_another_protocol_is_named_as_such() {
    for answer in [&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], b"", b"\xff\xff\xff\xff\0\0\0\x01"] {
        let broker = move |mut peer: Peer| {
            peer.frame();
            peer.0.write_all(answer).unwrap();
        };
        let error =
            converse(broker, async |address| Connection::open(&address, OPTIONS).await.err());
        assert!(matches!(error, Some(ClientError::NotKafka { .. })), "{error:?}");
    }
}

#[test]
fn a_cut_off_batch_is_left_out_and_a_damaged_one_is_an_error() {
    let mut builder = BatchBuilder::new();
    builder.push(0, None, Some(b"value"), &[]);
    let mut two = builder.finish(Codec::None, None).repeat(2);
    assert_eq!(batches(&two).flatten().count(), 2);
    assert_eq!(batches(&two[..two.len() - 1]).count(), 1);
    *two.last_mut().unwrap() ^= 1;
    assert!(matches!(batches(&two).last(), Some(Err(BatchError::Crc { .. }))));
}

#[test]
fn errors_have_kafkas_names() {
    assert_eq!(error_name(ErrorCode::NotLeaderOrFollower), "NOT_LEADER_OR_FOLLOWER");
    assert_eq!(error_name(ErrorCode::Unknown(999)), "ERROR_999");
}
