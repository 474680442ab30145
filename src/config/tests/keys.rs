use super::*;

#[test]
fn each_kind_of_ignored_key_gets_one_note() {
    for (overrides, expected) in [
        (["log.flush.interval.ms=1", "log.flush.interval.messages=1"], "every record is flushed"),
        (["log.retention.hours=1", "log.cleaner.enable=true"], "not enforced yet"),
        (["group.max.size=5", "transaction.max.timeout.ms=1"], "lacks the feature"),
        (["background.threads=2", "listener.name.a.num.network.threads=2"], "thread pools"),
    ] {
        let Loaded { notes, warnings, .. } = loaded(&overrides);
        assert_one_line(&notes, expected);
        assert_eq!(warnings, [""; 0]);
    }
}

#[test]
fn protection_that_has_no_effect_gets_a_warning() {
    for (setting, expected) in [
        ("max.connections.per.ip=10", "not enforced: max.connections.per.ip"),
        ("listener.name.plaintext.max.connections=10", "not enforced"),
        ("ssl.client.auth=required", "admits any client: ssl.client.auth"),
        ("super.users=User:admin", "admits any client"),
        ("host.name=0.0.0.0", "only listeners"),
    ] {
        assert_one_line(&loaded(&[setting]).warnings, expected);
    }
}

#[test]
fn a_misspelt_key_is_ignored_and_the_real_one_named() {
    for (setting, meant) in [
        ("num.partitons=3", "num.partitions"),
        ("Num.Partitions=3", "num.partitions"),
        ("NUM_PARTITIONS=3", "num.partitions"),
        ("cfg.log.dirs=/data", "log.dirs"),
        ("shard.cpu=0", "shard.cpus"),
        ("retention.ms=5", "log.retention.ms"),
        ("max.message.bytes=5", "message.max.bytes"),
        ("listners=PLAINTEXT://:9092", "listeners"),
        ("authoriser.class.name=", "authorizer.class.name"),
    ] {
        let loaded = loaded(&[setting]);
        assert_one_line(&loaded.warnings, &format!("did you mean {meant}?"));
        assert_eq!(loaded.config, config(&[]));
    }
}

#[test]
fn a_key_like_no_other_gets_no_guess_and_stays_on_one_line() {
    let expected = r#"unknown key "my.own\nsetting" (from --override number 1) is ignored"#;
    assert_eq!(loaded(&["my.own\nsetting=1"]).warnings, [expected]);
}

#[test]
fn a_misspelt_security_key_stops_the_start() {
    for setting in [
        "authoriser.class.name=Acls",
        "authorizer.class=Acls",
        "Authorizer.Class.Name=Acls",
        "KAFKA_CFG_AUTHORIZER_CLASS_NAME=Acls",
        "create.topic.policy.class=Policy",
        "listener=SASL_SSL://:9093",
        "cfg.listeners=ssl://:9093",
        "cfg.listner.security.protocol.map=PLAINTEXT:SSL",
        "listeners.security.protocol.map=PLAINTEXT:SSL",
        "security.protocol.map=PLAINTEXT:SSL",
        "security.protocol=SASL_PLAINTEXT",
    ] {
        assert_refused(&[setting], "looks like the security setting");
    }
}

#[test]
fn settings_that_cannot_be_honoured_stop_the_start() {
    for setting in [
        "authorizer.class.name=Acls",
        "alter.config.policy.class.name=Policy",
        "principal.builder.class=Builder",
        "remote.log.storage.system.enable=True",
        "process.roles=broker",
        "process.roles=controller",
        "controller.quorum.voters=1@a:9093,2@b:9093",
        "controller.quorum.voters=2@localhost:9093",
        "controller.quorum.bootstrap.servers=localhost:9093,b:9093",
        "controller.quorum.bootstrap.servers=elsewhere:9093",
        "controller.quorum.auto.join.enable=true",
        "default.replication.factor=3",
        "min.insync.replicas=2",
        "offsets.topic.replication.factor=3",
        "transaction.state.log.replication.factor=3",
        "transaction.state.log.min.isr=2",
        "share.coordinator.state.topic.replication.factor=3",
        "share.coordinator.state.topic.min.isr=2",
    ] {
        let key = setting.split_once('=').unwrap().0;
        assert_refused(&[setting], &format!("cannot honour {key}="));
    }
}

#[test]
fn the_same_keys_pass_when_they_ask_for_nothing() {
    let Loaded { notes, warnings, .. } = loaded(&[
        "authorizer.class.name=",
        "remote.log.storage.system.enable=FALSE",
        "max.connections.per.ip=2147483647",
        "process.roles=",
        "min.insync.replicas=1",
    ]);
    assert_eq!((notes, warnings), (vec![], vec![]));
}

#[test]
fn the_bootstrap_server_must_be_this_nodes_controller() {
    let node = |server| {
        try_load(&[
            "listeners=PLAINTEXT://:9092,CONTROLLER://:9093",
            "advertised.listeners=PLAINTEXT://kafka:9092",
            "controller.listener.names=CONTROLLER",
            &format!("controller.quorum.bootstrap.servers={server}"),
        ])
    };
    assert!(node("localhost:9093").is_ok() && node("kafka:9093").is_ok());
    assert!(node("localhost:9095").is_err() && node("kafka-2:9093").is_err());
}
