use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::*;
use crate::format_uuid;

const KRAFT: &str = "\
# A combined node.
node.id: 7
process.roles=controller, broker
listeners=CLIENTS://127.0.0.1:29092,\\
    QUORUM://127.0.0.1:29093
controller.listener.names=QUORUM
controller.quorum.voters=7@127.0.0.1:29093
listener.security.protocol.map=CLIENTS:PLAINTEXT,QUORUM:PLAINTEXT,SPARE:SASL_SSL
inter.broker.listener.name=CLIENTS

log.dirs = /srv/données
delete.topic.enable False
offsets.topic.replication.factor=1
";

fn load_with(
    file: impl AsRef<[u8]>,
    variables: &[(&str, &str)],
    overrides: &[String],
) -> Result<Loaded, ConfigError> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("server.properties");
    std::fs::write(&path, file).unwrap();
    load(Some(&path), variables.iter().map(|(name, value)| (name.into(), value.into())), overrides)
}

fn load_file(file: impl AsRef<[u8]>) -> Result<Loaded, ConfigError> {
    load_with(file, &[], &[])
}

fn load_variables(variables: &[(&str, &str)]) -> Loaded {
    load_with("node.id=1", variables, &[]).unwrap()
}

#[test]
fn a_kraft_file_loads_without_remarks() {
    let Loaded { config, notes, warnings } = load_file(KRAFT).unwrap();
    assert_eq!((config.node_id, config.delete_topic_enable), (7, false));
    assert_eq!(config.log_dirs, [PathBuf::from("/srv/données")]);
    assert!(
        matches!(&config.listeners[..], [only] if only.name == "CLIENTS" && only.port == 29092)
    );
    assert_eq!((notes, warnings), (vec![], vec![]));
}

#[test]
fn a_zookeeper_era_file_loads_with_one_note() {
    let file = "broker.id=-1\nport=29092\nzookeeper.connect=zk:2181\nnum.io.threads=4\n\
                advertised.host.name=localhost\ninter.broker.protocol.version=2.6";
    let Loaded { config, notes, warnings } = load_file(file).unwrap();
    assert_eq!((config.node_id, config.listeners[0].port), (1, 29092));
    assert_one_line(&notes, "inter.broker.protocol.version, num.io.threads, zookeeper.connect");
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn the_way_an_editor_saves_the_file_changes_nothing() {
    let clean = load_file(KRAFT).unwrap().config;
    let from_first_key = KRAFT.split_once('\n').unwrap().1;
    let with_mark = format!("\u{feff}{from_first_key}");
    for saved in [
        KRAFT.replace('\n', "\r\n").into_bytes(),
        KRAFT.replace('\n', " \t\n").replace("\\ \t", "\\").into_bytes(),
        KRAFT.trim_end().into(),
        with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        with_mark.into_bytes(),
        [b"# caf\xe9\n", KRAFT.as_bytes()].concat(),
    ] {
        let loaded = load_file(saved).unwrap();
        assert_eq!((&loaded.config, loaded.warnings), (&clean, vec![]));
    }
}

#[test]
fn a_file_that_would_be_misread_is_refused_with_its_line_and_the_cause() {
    for (file, cause) in [
        (&b"log.dirs=/caf\xe9"[..], "not valid UTF-8"),
        (b"p\0o\0r\0t\0", "not UTF-8 text"),
        (b"log.dirs=\"/data\"", "quotes"),
        (b"log.dirs=/data # the big disk", "comment"),
        (b"num.partitions=3 # for now", "comment"),
        (b"log.dirs=~/data", "not expanded"),
        (b"broker.rack=${env:RACK}", "not expanded"),
        (b"log.dirs=C:\\temp", "backslash"),
        (b"log.dirs=C:\\users", "backslash"),
        (b"log.dirs=/a,\\ \n/b", "no space after it"),
        (b"authorizer.class.name=Acls\\", "no authorization"),
    ] {
        let message = load_file([b"\n", file].concat()).unwrap_err().to_string();
        assert!(message.contains("line 2 of") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_missing_file_or_one_of_another_kind_is_refused() {
    let missing = load(Some(Path::new("no-such.properties")), [], &[]).unwrap_err();
    assert!(missing.to_string().contains("\"no-such.properties\": No such file"));
    assert!(load_file(vec![b'\n'; 2 << 20]).unwrap_err().to_string().contains("over 1 MiB"));
    let numbers: String = (0..300).map(|n| format!("{n}\n")).collect();
    assert!(load_file(numbers).unwrap_err().to_string().contains("over 200 keys are unknown"));
}

#[test]
fn an_empty_file_gets_a_warning() {
    assert_one_line(&load_file("# Nothing.\n").unwrap().warnings, "sets no keys");
}

#[test]
fn overrides_beat_variables_which_beat_the_file() {
    let file = "node.id=1\nnum.partitions=1\nmax.connections=1";
    let variables = [("KAFKA_NUM_PARTITIONS", "2"), ("KAFKA_MAX_CONNECTIONS", "wrong")];
    let config = load_with(file, &variables, &["max.connections=3".into()]).unwrap().config;
    assert_eq!((config.node_id, config.num_partitions, config.max_connections), (1, 2, 3));
}

#[test]
fn underscores_in_variables_map_as_in_kafkas_image() {
    let loaded = load_variables(&[("KAFKA_ONE_TWO__THREE___FOUR", "")]);
    assert_one_line(&loaded.warnings, "\"one.two_three-four\" (from the variable KAFKA_ONE_TWO__");
}

#[test]
fn variables_from_kubernetes_and_shells_are_skipped() {
    let Loaded { config: got, notes, warnings } = load_variables(&[
        ("KAFKA_PORT", "tcp://10.0.0.1:9094"),
        ("KAFKA_PORT_9094_TCP_PORT", "9094"),
        ("KAFKA_SERVICE_HOST", "10.0.0.1"),
        ("KAFKA_UI_SERVICE_PORT_HTTP", "80"),
        ("KAFKA_HOME", "/opt/kafka"),
        ("CLUSTER_ID", ""),
        ("NUM_PARTITIONS", "9"),
    ]);
    assert_eq!((got, notes, warnings), (config(&[]), vec![], vec![]));
    assert_eq!(load_variables(&[("KAFKA_PORT", "9094")]).config.listeners[0].port, 9094);
}

#[test]
fn jvm_variables_share_the_note_on_thread_pools() {
    let loaded = load_variables(&[
        ("KAFKA_NUM_IO_THREADS", "8"),
        ("KAFKA_OPTS", "-Dx=y"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_JMX_PORT", "9999"),
    ]);
    assert_one_line(&loaded.notes, ": KAFKA_HEAP_OPTS, KAFKA_JMX_PORT, KAFKA_OPTS, num.io.threads");
}

#[test]
fn the_cluster_id_comes_from_either_variable() {
    let (plain, prefixed) = ("AAAAAAAAAAAAAAAAAAAABA", "AAAAAAAAAAAAAAAAAAAACA");
    let id = |variables| format_uuid(load_variables(variables).config.cluster_id.unwrap());
    let both = [("KAFKA_CLUSTER_ID", prefixed), ("CLUSTER_ID", plain)];
    assert_eq!((id(&both[1..]), id(&both)), (plain.into(), prefixed.into()));
}

#[test]
fn a_variable_that_is_not_utf8_matters_only_if_it_is_used() {
    let with = |name: &str| load(None, [(name.into(), OsString::from_vec(vec![b'/', 0xff]))], &[]);
    assert!(with("PWD").is_ok());
    assert!(with("KAFKA_LOG_DIRS").unwrap_err().to_string().contains("not valid UTF-8"));
}

#[test]
fn secrets_are_never_shown() {
    for file in [
        "ssl.key.password=hunter2",
        "ssl.key.pasword=hunter2",
        "listener.name.x.plain.sasl.jaas.config=password=\"hunter2\";",
        "ssl.keystore.key=-----BEGIN\nMIIhunter2\n",
        "num.partitions=1\\\nssl.key.password=hunter2",
        "listeners=SSL://admin:hunter2@host:9092",
    ] {
        let outcome = format!("{:?}", load_file(file));
        assert!(!outcome.contains("hunter2"), "{outcome}");
    }
    let message = try_load(&["port=1", "ssl.key.password:hunter2"]).unwrap_err().to_string();
    assert!(message.contains("--override number 2") && !message.contains("hunter2"));
}
