//! Settings reach the running broker from a file, from variables and from overrides.

use std::fs;

use klamm_wire::ErrorCode;

use crate::harness::{Broker, Producer, requests};

#[test]
fn overrides_win_over_variables_and_variables_over_the_file() {
    let mut broker = Broker::stopped();
    let properties = "# As for Kafka\nlog.dirs = from-file\nnode.id=2\nnum.partitions=2\n\
                      broker.rack=file\nnum.io.threads=8\n";
    fs::write(broker.path("server.properties"), properties).unwrap();
    broker.unset("log.dirs");
    broker.set("broker.rack", "override");
    broker.start_with(|command| {
        let variables = [("KAFKA_NUM_PARTITIONS", "3"), ("KAFKA_BROKER_RACK", "variable")];
        command.arg("server.properties").envs(variables)
    });
    let mut producer = Producer::new(&broker, &[]);
    producer.send_numbered("auto-created", 2, 0, 8);
    producer.flush();

    let metadata = broker.connect().call(&requests::metadata("auto-created"));
    assert_eq!(*metadata.brokers[0].node_id, 2);
    assert_eq!(metadata.topics[0].partitions.len(), 3);
    assert_eq!(metadata.brokers[0].rack.as_deref(), Some("override"));
    broker.wait_for_log(&format!("It keeps its data in {}", broker.path("from-file").display()));
    broker.wait_for_log("num.io.threads");
}

#[test]
fn the_variables_of_kafkas_container_image_are_enough() {
    let mut broker = Broker::stopped();
    let host = broker.address().ip();
    broker.unset("listeners");
    broker.unset("log.dirs");
    let listeners = format!("PLAINTEXT://{host}:0,CONTROLLER://{host}:9093");
    broker.start_with(|command| {
        command.envs([
            ("CLUSTER_ID", "a2xhbW0tdGVzdC1pZC0wMQ"),
            ("KAFKA_NODE_ID", "7"),
            ("KAFKA_PROCESS_ROLES", "broker,controller"),
            ("KAFKA_LISTENERS", &listeners),
            ("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://broker.invalid:19092"),
            ("KAFKA_CONTROLLER_LISTENER_NAMES", "CONTROLLER"),
            ("KAFKA_CONTROLLER_QUORUM_VOTERS", "7@localhost:9093"),
            ("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false"),
            ("KAFKA_LOG_DIRS", "from-variable"),
            ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ])
    });
    let metadata = broker.connect().call(&requests::metadata("missing"));
    let node = &metadata.brokers[0];
    assert_eq!((*node.node_id, &*node.host, node.port), (7, "broker.invalid", 19092));
    assert_eq!(metadata.cluster_id.as_deref(), Some("a2xhbW0tdGVzdC1pZC0wMQ"));
    assert_eq!(metadata.topics[0].error_code, ErrorCode::UnknownTopicOrPartition.code());
    assert!(broker.path("from-variable/klamm.manifest").exists());
}

#[test]
fn a_misspelt_key_gets_the_nearest_real_one() {
    Broker::started_with(&[("num.partitons", "3")]).wait_for_log("num.partitions");
}
