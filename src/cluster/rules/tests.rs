use std::collections::{BTreeMap, BTreeSet};

use ResponseError::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::change::Change;
use crate::metadata::{Image, Replica};

fn directory(number: u128) -> Uuid {
    Uuid::from_u128(number)
}

fn register(metadata: &mut Metadata, id: i32, directories: &[u128]) {
    let directories = directories.iter().copied().map(directory).collect();
    let registration = Registration { id, rack: None, endpoints: Vec::new(), directories };
    metadata.apply(Change::RegisterBroker(register_broker(metadata, registration)));
}

fn one_broker() -> Metadata {
    let mut metadata = Metadata::default();
    register(&mut metadata, 1, &[10]);
    metadata
}

fn topic(name: &str, partitions: i32, replication_factor: i16) -> NewTopic {
    let (assignments, configs) = Default::default();
    NewTopic { name: name.to_owned(), partitions, replication_factor, assignments, configs }
}

fn assigned(assignments: &[(i32, &[i32])]) -> NewTopic {
    let assignments = assignments.iter().map(|(index, ids)| (*index, ids.to_vec())).collect();
    NewTopic { assignments, ..topic("assigned", -1, -1) }
}

fn codes(results: &TopicResults) -> Vec<Option<ResponseError>> {
    results.iter().map(|result| result.as_ref().err().map(|refusal| refusal.code)).collect()
}

fn create(metadata: &mut Metadata, requests: &[NewTopic]) -> Vec<Option<ResponseError>> {
    let results = create_topics(metadata, requests.to_vec());
    metadata.apply(Change::CreateTopics(results.iter().flatten().cloned().collect()));
    codes(&results)
}

fn delete(metadata: &mut Metadata, name: &str) {
    let results = delete_topics(metadata, &[TopicRef::Name(name.to_owned())]);
    metadata.apply(Change::DeleteTopics(results.iter().flatten().map(|gone| gone.id).collect()));
}

fn first_replicas(metadata: &Metadata, name: &str) -> Vec<Replica> {
    metadata.topic(name).unwrap().partitions.iter().map(|partition| partition.replicas[0]).collect()
}

#[test]
fn only_legal_names_pass() {
    for name in ["a", "...", "A-z_0.9", &"x".repeat(249)] {
        assert_eq!(validate_topic_name(name), Ok(()));
    }
    for name in ["", ".", "..", "a/b", "a b", "é", "a\n", &"x".repeat(250)] {
        assert_eq!(validate_topic_name(name).unwrap_err().code, InvalidTopicException, "{name:?}");
    }
}

#[test]
fn a_bad_topic_gets_kafkas_code_and_spares_its_neighbour() {
    let mut metadata = one_broker();
    register(&mut metadata, 2, &[20]);
    register(&mut metadata, 3, &[]);
    create(&mut metadata, &[topic("a.b", 1, 1)]);
    for (request, code) in [
        (topic("a/b", 0, 0), InvalidTopicException),
        (topic("__cluster_metadata", 1, 1), InvalidRequest),
        (topic("a.b", 0, 0), TopicAlreadyExists),
        (topic("a_b", 1, 1), InvalidTopicException),
        (topic("t", 0, 0), InvalidReplicationFactor),
        (topic("t", 1, -2), InvalidReplicationFactor),
        (topic("t", 1, 3), InvalidReplicationFactor),
        (topic("t", 0, 3), InvalidPartitions),
        (topic("t", i32::MIN, 1), InvalidPartitions),
        (NewTopic { partitions: 1, ..assigned(&[(0, &[1])]) }, InvalidRequest),
        (NewTopic { replication_factor: 1, ..assigned(&[(0, &[1])]) }, InvalidRequest),
        (assigned(&[(0, &[])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[1, 1])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[1]), (1, &[9])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[3])]), InvalidReplicaAssignment),
        (assigned(&[(1, &[1])]), InvalidReplicaAssignment),
        (assigned(&[(-1, &[1]), (0, &[1])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[1]), (0, &[1])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[1]), (1, &[1, 2])]), InvalidReplicaAssignment),
    ] {
        let results = create_topics(&metadata, vec![request.clone(), topic("good", 1, 1)]);
        assert_eq!(codes(&results), [Some(code), None], "{request:?}");
    }
}

#[test]
fn topics_of_one_call_cannot_clash() {
    let requests = [topic("a.b", 1, 1), topic("a.b", 1, 1), topic("a_b", 1, 1)];
    let expected = [None, Some(TopicAlreadyExists), Some(InvalidTopicException)];
    assert_eq!(create(&mut one_broker(), &requests), expected);
}

#[test]
fn a_manual_assignment_is_kept_whatever_its_order() {
    let mut metadata = one_broker();
    register(&mut metadata, 2, &[20]);
    create(&mut metadata, &[assigned(&[(1, &[1, 2]), (0, &[2, 1])])]);
    let partitions = &metadata.topic("assigned").unwrap().partitions;
    assert_eq!((partitions[0].leader, &partitions[0].in_sync), (2, &vec![2, 1]));
    assert_eq!((partitions[1].leader, &partitions[1].in_sync), (1, &vec![1, 2]));
}

#[test]
fn a_request_past_the_partition_limit_is_refused_whole() {
    for (first, second) in [(10_000, 1), (i32::MAX, i32::MAX)] {
        let codes = create(&mut one_broker(), &[topic("a", first, 1), topic("b", second, 1)]);
        assert_eq!(codes, [Some(PolicyViolation); 2]);
    }
}

#[test]
fn a_full_broker_takes_topics_again_after_a_deletion() {
    let mut metadata = one_broker();
    for number in 0..20 {
        assert_eq!(create(&mut metadata, &[topic(&format!("t{number}"), 10_000, 1)]), [None]);
    }
    assert_eq!(create(&mut metadata, &[topic("more", 1, 1)]), [Some(PolicyViolation)]);
    delete(&mut metadata, "t0");
    assert_eq!(create(&mut metadata, &[topic("more", 1, 1)]), [None]);
}

#[test]
fn replicas_go_to_the_emptiest_online_directory_and_stay_there() {
    let directories = |metadata: &Metadata, name| -> Vec<_> {
        first_replicas(metadata, name).iter().map(|replica| replica.directory.as_u128()).collect()
    };
    let mut metadata = one_broker();
    create(&mut metadata, &[topic("a", 2, 1)]);
    register(&mut metadata, 1, &[10, 11]);
    create(&mut metadata, &[topic("b", 4, 1)]);
    register(&mut metadata, 1, &[11]);
    create(&mut metadata, &[topic("c", 2, 1)]);
    assert_eq!(directories(&metadata, "a"), [10, 10]);
    assert_eq!(directories(&metadata, "b"), [11, 11, 10, 11]);
    assert_eq!(directories(&metadata, "c"), [11, 11]);
}

#[test]
fn registering_starts_new_epochs_for_that_leader_only() {
    let mut metadata = one_broker();
    register(&mut metadata, 2, &[20]);
    create(&mut metadata, &[topic("t", 2, 2)]);
    register(&mut metadata, 2, &[20]);
    let partitions = &metadata.topic("t").unwrap().partitions;
    let epochs: Vec<_> = partitions.iter().map(|led| (led.leader, led.leader_epoch)).collect();
    assert_eq!(epochs, [(1, 0), (2, 1)]);
}

#[test]
fn deleting_what_is_not_there_gets_the_code_for_a_name_or_an_id() {
    let mut metadata = one_broker();
    create(&mut metadata, &[topic("t", 1, 1)]);
    let id = TopicRef::Id(metadata.topic("t").unwrap().id);
    let results = delete_topics(&metadata, &[id.clone(), id, TopicRef::Name("u".to_owned())]);
    assert_eq!(codes(&results), [None, Some(UnknownTopicId), Some(UnknownTopicOrPartition)]);
}

#[derive(Clone, Debug)]
enum Step {
    Create(String, i32),
    Delete(String),
    Register,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let name = || "[a-z][._][a-c]";
    let step = prop_oneof![
        20 => (name(), 1..4).prop_map(|(name, partitions)| Step::Create(name, partitions)),
        10 => name().prop_map(Step::Delete),
        1 => Just(Step::Register),
    ];
    prop::collection::vec(step, 0..200)
}

fn take(metadata: &mut Metadata, step: &Step) {
    match step {
        Step::Create(name, partitions) => _ = create(metadata, &[topic(name, *partitions, 1)]),
        Step::Delete(name) => delete(metadata, name),
        Step::Register => register(metadata, 1, &[10, 11]),
    }
}

fn by_id(metadata: &Metadata) -> BTreeMap<Uuid, Arc<Topic>> {
    metadata.topics().map(|topic| (topic.id, topic.clone())).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn changes_are_exactly_the_difference(before in steps(), after in steps()) {
        let mut old = one_broker();
        before.iter().for_each(|step| take(&mut old, step));
        let mut new = old.clone();
        for step in &after {
            take(&mut new, step);
            let (mut removed, mut updated) = (by_id(&old), by_id(&new));
            removed.retain(|id, _| new.topic_by_id(*id).is_none());
            updated.retain(|id, topic| old.topic_by_id(*id) != Some(topic));
            let changes = new.changes_since(&old);
            prop_assert!(changes.removed.iter().eq(removed.values()));
            prop_assert!(changes.updated.iter().eq(updated.values()));
        }
    }

    #[test]
    fn an_image_restores_the_same_metadata(steps in steps()) {
        let mut metadata = one_broker();
        steps.iter().for_each(|step| take(&mut metadata, step));
        prop_assert_eq!(Image::from(&metadata).into_metadata(), metadata);
    }

    #[test]
    fn log_ids_are_consecutive_and_never_reused(steps in steps()) {
        let mut metadata = one_broker();
        let mut used = BTreeSet::new();
        for step in &steps {
            let old = metadata.clone();
            take(&mut metadata, step);
            if let Step::Create(name, _) = step && metadata != old {
                let replicas = first_replicas(&metadata, name);
                prop_assert!(replicas.windows(2).all(|pair| pair[0].log_id + 1 == pair[1].log_id));
                prop_assert!(replicas.iter().all(|replica| used.insert(replica.log_id)));
            }
        }
    }
}
