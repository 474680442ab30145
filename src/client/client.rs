//! Questions to the cluster and changes to it, each retried for as long as its failure may pass.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use klamm_runtime::time;
use klamm_wire::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use klamm_wire::messages::delete_topics_request::DeleteTopicState;
use klamm_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use klamm_wire::messages::metadata_request::MetadataRequestTopic;
use klamm_wire::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, InitProducerIdRequest, ListOffsetsRequest,
    MetadataRequest, MetadataResponse, TopicName,
};
use klamm_wire::protocol::Request;
use klamm_wire::{ErrorCode, Offset};

use crate::connection::text;
use crate::{ClientError, Cluster, Connection, Options, Topic};

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const FIRST_DELETE_BY_STATE_VERSION: i16 = 6;
const CONSUMER_REPLICA_ID: i32 = -1;

pub struct Client {
    bootstrap: Vec<String>,
    options: Options,
    cluster: Cluster,
    connections: HashMap<String, Connection>,
}

#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    /// The broker's default if absent, as is the next.
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    pub configs: BTreeMap<String, String>,
}

/// An end of a partition's log. The values are ListOffsets' timestamps for them.
#[derive(Clone, Copy, Debug)]
pub enum LogEdge {
    Start = -2,
    /// The high watermark.
    End = -1,
}

impl Client {
    /// Asks each `host:port` of `bootstrap` for the cluster's brokers, until one answers.
    pub async fn connect(bootstrap: Vec<String>, options: Options) -> Result<Self, ClientError> {
        let (cluster, connections) = Default::default();
        let mut client = Self { bootstrap, options, cluster, connections };
        client.metadata(None).await?;
        Ok(client)
    }

    /// The cluster as the latest Metadata response described it.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Sets the longest wait for a reply, which is also how long an operation is retried.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.options.timeout = timeout;
        self.connections.clear();
    }

    /// Looks a topic up once, and never creates it.
    pub async fn topic(&mut self, name: &str) -> Result<Topic, ClientError> {
        let response = self.metadata(Some(name)).await?;
        self.cluster.read_topic(name, only(&response.topics)?)
    }

    /// Waits until each of the topic's partitions has a leader that serves it, and returns the
    /// topic with each partition's offset at `edge`.
    pub async fn offsets(
        &mut self,
        name: &str,
        edge: LogEdge,
    ) -> Result<(Topic, Vec<Offset>), ClientError> {
        let deadline = Instant::now() + self.options.timeout;
        loop {
            match self.offsets_once(name, edge).await {
                Err(error) => pause_or_give_up(error, deadline).await?,
                done => return done,
            }
        }
    }

    pub async fn create_topic(&mut self, topic: &NewTopic) -> Result<(), ClientError> {
        let configs = topic.configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let creatable = CreatableTopic::default()
            .with_name(TopicName(text(&topic.name)))
            .with_num_partitions(topic.partitions.unwrap_or(-1))
            .with_replication_factor(topic.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![creatable])
            .with_timeout_ms(self.timeout_ms());
        self.ask_controller(&request, |response| {
            let result = only(&response.topics)?;
            let action = || format!("create topic {:?}", topic.name);
            ClientError::check(result.error_code, result.error_message.as_ref(), action)
        })
        .await
    }

    /// Deletes a topic. One that does not exist counts as deleted.
    pub async fn delete_topic(&mut self, name: &str) -> Result<(), ClientError> {
        let mut request = DeleteTopicsRequest::default().with_timeout_ms(self.timeout_ms());
        let controller = self.controller().await?;
        let version = self.connection(&controller).await?.version::<DeleteTopicsRequest>()?;
        if version >= FIRST_DELETE_BY_STATE_VERSION {
            request.topics.push(DeleteTopicState::default().with_name(Some(TopicName(text(name)))));
        } else {
            request.topic_names.push(TopicName(text(name)));
        }
        self.ask_controller(&request, |response| {
            let result = only(&response.responses)?;
            if result.error_code == ErrorCode::UnknownTopicOrPartition.code() {
                return Ok(());
            }
            let action = || format!("delete topic {name:?}");
            ClientError::check(result.error_code, result.error_message.as_ref(), action)
        })
        .await
    }

    /// A new id and its epoch, for an idempotent producer.
    pub async fn producer_id(&mut self) -> Result<(i64, i16), ClientError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.ask_controller(&request, |response| {
            ClientError::check(response.error_code, None, || "get a producer id".into())?;
            Ok((response.producer_id.0, response.producer_epoch))
        })
        .await
    }

    async fn offsets_once(
        &mut self,
        name: &str,
        edge: LogEdge,
    ) -> Result<(Topic, Vec<Offset>), ClientError> {
        let topic = self.topic(name).await?;
        let action =
            |partition: i32| format!("list the offsets of {name:?}, partition {partition}");
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (index, leader) in (0..).zip(&topic.leaders) {
            let leader = leader.as_ref().ok_or_else(|| ClientError::Refused {
                action: action(index),
                code: ErrorCode::LeaderNotAvailable,
                message: None,
            })?;
            let partition = ListOffsetsPartition::default().with_partition_index(index);
            by_leader.entry(leader).or_default().push(partition.with_timestamp(edge as i64));
        }
        let mut offsets = BTreeMap::new();
        for (leader, partitions) in by_leader {
            let asked = ListOffsetsTopic::default()
                .with_name(TopicName(text(name)))
                .with_partitions(partitions);
            let request = ListOffsetsRequest::default()
                .with_replica_id(CONSUMER_REPLICA_ID.into())
                .with_topics(vec![asked]);
            for answer in &only(&self.call(leader, &request).await?.topics)?.partitions {
                ClientError::check(answer.error_code, None, || action(answer.partition_index))?;
                offsets.insert(answer.partition_index as usize, Offset(answer.offset));
            }
        }
        if !offsets.keys().copied().eq(0..topic.leaders.len()) {
            return Err(ClientError::Malformed("it lists other partitions than were asked".into()));
        }
        Ok((topic, offsets.into_values().collect()))
    }

    async fn ask_controller<R: Request, T>(
        &mut self,
        request: &R,
        read: impl Fn(R::Response) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let deadline = Instant::now() + self.options.timeout;
        loop {
            let controller = self.controller().await?;
            match self.call(&controller, request).await.and_then(&read) {
                Err(error) => pause_or_give_up(error, deadline).await?,
                done => return done,
            }
            self.metadata(None).await?;
        }
    }

    /// The controller, or while there is none, any broker.
    async fn controller(&mut self) -> Result<String, ClientError> {
        if self.cluster.brokers.is_empty() {
            self.metadata(None).await?;
        }
        let brokers = &self.cluster.brokers;
        let address = brokers.get(&self.cluster.controller).or(brokers.values().next());
        address.cloned().ok_or_else(|| ClientError::Malformed("it lists no brokers".into()))
    }

    /// Asks the first broker that answers, starting with those that are connected.
    async fn metadata(&mut self, topic: Option<&str>) -> Result<MetadataResponse, ClientError> {
        let named = |name| MetadataRequestTopic::default().with_name(Some(TopicName(text(name))));
        let request = MetadataRequest::default()
            .with_topics(Some(topic.map(named).into_iter().collect()))
            .with_allow_auto_topic_creation(false);
        let unknown = self
            .bootstrap
            .iter()
            .filter(|address| !self.cluster.brokers.values().any(|known| known == *address));
        let mut addresses: Vec<_> = self.cluster.brokers.values().chain(unknown).cloned().collect();
        addresses.sort_by_key(|address| !self.connections.contains_key(address));
        let mut failure = ClientError::Unreachable {
            address: String::new(),
            cause: std::io::Error::other("no address was given"),
        };
        for address in addresses {
            match self.call(&address, &request).await {
                Ok(response) => {
                    self.cluster = Cluster::read(&response);
                    return Ok(response);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn connection(&mut self, address: &str) -> Result<&mut Connection, ClientError> {
        let connection = self.take_connection(address).await?;
        Ok(self.connections.entry(address.into()).or_insert(connection))
    }

    async fn take_connection(&mut self, address: &str) -> Result<Connection, ClientError> {
        match self.connections.remove(address) {
            Some(connection) => Ok(connection),
            None => Connection::open(address, self.options).await,
        }
    }

    /// A connection is kept only if its call succeeds, so this future may be dropped.
    async fn call<R: Request>(
        &mut self,
        address: &str,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        let mut connection = self.take_connection(address).await?;
        let response = connection.call(request).await?;
        self.connections.insert(address.into(), connection);
        Ok(response)
    }

    fn timeout_ms(&self) -> i32 {
        self.options.timeout.as_millis().try_into().unwrap_or(i32::MAX)
    }
}

async fn pause_or_give_up(error: ClientError, deadline: Instant) -> Result<(), ClientError> {
    if !error.is_passing() || Instant::now() >= deadline {
        return Err(error);
    }
    time::sleep(RETRY_PAUSE).await;
    Ok(())
}

fn only<T>(topics: &[T]) -> Result<&T, ClientError> {
    match topics {
        [topic] => Ok(topic),
        _ => Err(ClientError::Malformed(format!("it has {} topics, not one", topics.len()))),
    }
}
