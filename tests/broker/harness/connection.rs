//! A raw connection. It never retries, so a test sees each answer as the broker gave it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;

use bytes::Bytes;
use klamm_wire::ErrorCode;
use klamm_wire::messages::metadata_response::MetadataResponseTopic;
use klamm_wire::messages::{
    ApiVersionsRequest, FetchResponse, InitProducerIdRequest, ProduceResponse, RequestHeader,
    ResponseHeader,
};
use klamm_wire::protocol::{Decodable, Encodable, HeaderVersion, Request};
use uuid::Uuid;

use super::{MIB, PATIENCE, records, requests};

/// One life of a topic: Produce and Fetch name it by id.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub partitions: Range<i32>,
}

/// A request with its length prefix and header.
pub fn frame<R: Request>(correlation_id: i32, version: i16, request: &R) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(requests::text("test")));
    let mut bytes = vec![0; 4];
    header.encode(&mut bytes, R::header_version(version)).unwrap();
    request.encode(&mut bytes, version).unwrap();
    let length = bytes.len() as i32 - 4;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    bytes
}

pub struct Connection {
    pub stream: TcpStream,
    last_correlation_id: i32,
}

/// Any request, at the newest version of its API.
impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, last_correlation_id: 0 }
    }

    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        let correlation_id = self.send(request);
        self.receive::<R>(correlation_id)
    }

    /// Returns the correlation id.
    pub fn send<R: Request>(&mut self, request: &R) -> i32 {
        let bytes = self.encode(request);
        self.stream.write_all(&bytes).unwrap();
        self.last_correlation_id
    }

    /// The frame that `send` would write next. Correlation ids count from 1.
    pub fn encode<R: Request>(&mut self, request: &R) -> Vec<u8> {
        self.last_correlation_id += 1;
        frame(self.last_correlation_id, R::VERSIONS.max, request)
    }

    /// Reads the next reply, which must be the one to `correlation_id`.
    pub fn receive<R: Request>(&mut self, correlation_id: i32) -> R::Response {
        let version = R::VERSIONS.max;
        let mut bytes = self.next_frame().expect("the broker closed the connection");
        let header = ResponseHeader::decode(&mut bytes, R::Response::header_version(version));
        assert_eq!(header.unwrap().correlation_id, correlation_id, "a reply is out of order");
        let response = R::Response::decode(&mut bytes, version).unwrap();
        assert!(bytes.is_empty(), "a reply has bytes after its body");
        response
    }

    /// The next reply without its length prefix, or nothing if the broker closes the connection.
    pub fn next_frame(&mut self) -> Option<Bytes> {
        let mut prefix = [0; 4];
        match self.stream.read_exact(&mut prefix).as_ref().map_err(io::Error::kind) {
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return None,
            result => result.expect("neither a reply nor the end of the connection came"),
        };
        let mut bytes = vec![0; u32::from_be_bytes(prefix) as usize];
        self.stream.read_exact(&mut bytes).expect("a reply was cut off");
        Some(bytes.into())
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(self.next_frame(), None, "the broker should have closed the connection");
    }

    #[track_caller]
    pub fn assert_served(&mut self) {
        self.stream.write_all(&frame(0, 0, &ApiVersionsRequest::default())).unwrap();
        assert!(self.next_frame().is_some(), "the broker closed the connection");
    }
}

/// The common requests, for one topic or partition.
impl Connection {
    pub fn create_topic(&mut self, name: &str, count: i32, settings: &[(&str, &str)]) -> Topic {
        let created = self.call(&requests::create_topic(name, count, settings)).topics.remove(0);
        assert_eq!(checked(created.error_code, ()), Ok(()), "{:?}", created.error_message);
        Topic { name: name.to_owned(), id: created.topic_id, partitions: 0..count }
    }

    pub fn delete_topic(&mut self, topic: &Topic) {
        let response = self.call(&requests::delete_topic(&topic.name));
        assert_eq!(checked(response.responses[0].error_code, ()), Ok(()));
    }

    pub fn describe(&mut self, name: &str) -> Result<MetadataResponseTopic, ErrorCode> {
        let request = requests::metadata(name).with_allow_auto_topic_creation(false);
        let topic = self.call(&request).topics.remove(0);
        checked(topic.error_code, topic)
    }

    pub fn new_producer_id(&mut self) -> i64 {
        let response = self.call(&InitProducerIdRequest::default().with_transactional_id(None));
        checked(response.error_code, *response.producer_id).unwrap()
    }

    /// Returns the batch's offset.
    pub fn produce(&mut self, topic: &Topic, index: i32, batch: Bytes) -> Result<i64, ErrorCode> {
        Self::offsets(self.call(&requests::produce(topic, [(index, batch)]))).remove(0)
    }

    /// Appends one batch to every partition. Its records must get their numbers as offsets.
    pub fn fill(&mut self, topic: &Topic, numbers: Range<i64>, value_bytes: usize) {
        let batch = records::batch(numbers.clone(), value_bytes);
        let batches = topic.partitions.clone().map(|index| (index, batch.clone()));
        let offsets = Self::offsets(self.call(&requests::produce(topic, batches)));
        assert_eq!(offsets, vec![Ok(numbers.start); topic.partitions.len()]);
    }

    pub fn fetch(&mut self, topic: &Topic, index: i32, offset: i64) -> Result<Bytes, ErrorCode> {
        Self::records(self.call(&requests::fetch(topic, [(index, offset)], MIB))).remove(0)
    }

    /// The number of every record in a partition.
    pub fn read_all(&mut self, topic: &Topic, index: i32) -> Result<Vec<i64>, ErrorCode> {
        let mut numbers = Vec::new();
        loop {
            let offset = numbers.len() as i64;
            match self.fetch(topic, index, offset)? {
                bytes if bytes.is_empty() => return Ok(numbers),
                bytes => numbers.extend(records::numbers_in(&bytes, offset)),
            }
        }
    }

    #[track_caller]
    pub fn assert_each_partition_holds(&mut self, topic: &Topic, numbers: Range<i64>) {
        for index in topic.partitions.clone() {
            let expected = Ok(records::numbers(numbers.clone()));
            assert_eq!(self.read_all(topic, index), expected, "partition {index}");
        }
    }

    pub fn end_offset(&mut self, topic: &Topic, index: i32) -> Result<i64, ErrorCode> {
        let response = self.call(&requests::end_offset(topic, index));
        let partition = &response.topics[0].partitions[0];
        checked(partition.error_code, partition.offset)
    }

    /// Each partition's result, in the reply's order.
    pub fn offsets(response: ProduceResponse) -> Vec<Result<i64, ErrorCode>> {
        let partitions = response.responses.into_iter().flat_map(|topic| topic.partition_responses);
        partitions.map(|partition| checked(partition.error_code, partition.base_offset)).collect()
    }

    /// Each partition's result, in the reply's order.
    pub fn records(response: FetchResponse) -> Vec<Result<Bytes, ErrorCode>> {
        assert_eq!(response.error_code, 0);
        let partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
        partitions.map(|found| checked(found.error_code, found.records.unwrap())).collect()
    }
}

fn checked<T>(code: i16, value: T) -> Result<T, ErrorCode> {
    ErrorCode::try_from_code(code).map_or(Ok(value), Err)
}
