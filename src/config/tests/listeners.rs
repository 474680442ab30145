use super::*;

/// Each listener as `name host port advertised-host advertised-port`, with `-` for `None`.
fn listeners(overrides: &[&str]) -> Vec<String> {
    let row = |listener: crate::Listener| {
        let host = listener.advertised_host.unwrap_or("-".into());
        let port = listener.advertised_port.map_or("-".into(), |port| port.to_string());
        format!("{} {} {} {host} {port}", listener.name, listener.host, listener.port)
    };
    config(overrides).listeners.into_iter().map(row).collect()
}

#[test]
fn only_the_listeners_key_opens_the_broker_beyond_loopback() {
    assert_eq!(listeners(&[]), ["PLAINTEXT 127.0.0.1 9092 127.0.0.1 -"]);
    let legacy = ["port=1", "host.name=0.0.0.0", "advertised.host.name=a", "advertised.port=2"];
    assert_eq!(listeners(&legacy), ["PLAINTEXT 127.0.0.1 1 a 2"]);
    let advertised = loaded(&["advertised.listeners=PLAINTEXT://kafka:9092"]);
    assert_eq!(advertised.config.listeners[0].host, "127.0.0.1");
    assert_one_line(&advertised.warnings, "set listeners=PLAINTEXT://:9092");
}

#[test]
fn addresses_take_every_form_that_kafka_allows() {
    for (value, expected) in [
        ("PLAINTEXT://:9092", "PLAINTEXT  9092 - -"),
        ("plaintext://0.0.0.0:0", "PLAINTEXT 0.0.0.0 0 - -"),
        ("PLAINTEXT://[::]:1", "PLAINTEXT :: 1 - -"),
        ("PLAINTEXT://[::1]:1", "PLAINTEXT ::1 1 ::1 -"),
        ("PLAINTEXT://[fe80::1%eth0]:1", "PLAINTEXT fe80::1%eth0 1 fe80::1%eth0 -"),
        ("PLAINTEXT://my_host-1.lan:1", "PLAINTEXT my_host-1.lan 1 my_host-1.lan -"),
    ] {
        assert_eq!(listeners(&[&format!("listeners={value}")]), [expected]);
    }
}

#[test]
fn each_listener_advertises_its_own_address_and_controllers_are_left_out() {
    let got = listeners(&[
        "listeners=IN://:1,CONTROLLER://:2,OUT://10.0.0.1:3,SIX://[::1]:3",
        "advertised.listeners=in://kafka:11,OUT://:0,CONTROLLER://kafka:2",
        "controller.listener.names=controller",
        "listener.security.protocol.map=in:plaintext,OUT:PLAINTEXT,SIX:PLAINTEXT,CONTROLLER:PLAINTEXT",
    ]);
    assert_eq!(got, ["IN  1 kafka 11", "OUT 10.0.0.1 3 10.0.0.1 -", "SIX ::1 3 ::1 -"]);
}

#[test]
fn a_legacy_key_loses_to_its_successor_with_a_warning() {
    let port = loaded(&["port=1", "listeners=PLAINTEXT://localhost:2"]);
    assert_eq!(port.config.listeners[0].port, 2);
    assert_one_line(&port.warnings, "is ignored, because listeners is set");
    let host = loaded(&["advertised.host.name=a", "advertised.listeners=PLAINTEXT://localhost:2"]);
    assert_eq!(host.config.listeners[0].advertised_host.as_deref(), Some("localhost"));
    assert_one_line(&host.warnings, "is ignored, because advertised.listeners is set");
}

#[test]
fn a_secure_listener_in_use_stops_the_start() {
    for overrides in [
        &["listeners=PLAINTEXT://:1,SSL://:2"][..],
        &["listeners=sasl_plaintext://:1"],
        &["listener.security.protocol.map=PLAINTEXT:SASL_SSL"],
        &["listeners=OUT://:1", "listener.security.protocol.map=out:ssl"],
        &["controller.listener.names=C", "listener.security.protocol.map=C:SSL"],
        &["advertised.listeners=SSL://kafka:1"],
        &["inter.broker.listener.name=SSL"],
        &["security.inter.broker.protocol=SASL_SSL"],
    ] {
        assert_refused(overrides, "no TLS or SASL");
    }
}

#[test]
fn a_bad_listener_is_refused_with_the_cause() {
    for (setting, cause) in [
        ("listeners=", "needs a listener for clients"),
        ("listeners=localhost:9092", "item 1 must be NAME://host:port"),
        ("listeners=PLAINTEXT://:1,B://localhost", "item 2 must be"),
        ("listeners=PLAINTEXT://:65536", "up to 65535"),
        ("listeners=PLAINTEXT://[::1]", "must be NAME://host:port"),
        ("listeners=PLAINTEXT://:1,plaintext://:2", "PLAINTEXT appears twice"),
        ("listeners=OUT://:1", "add OUT:PLAINTEXT to listener.security.protocol.map"),
        ("listener.security.protocol.map=A:TLS", "NAME:PROTOCOL"),
        ("listener.security.protocol.map=A:SSL,a:PLAINTEXT", "A appears twice"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "clients cannot connect to 0.0.0.0"),
        ("advertised.host.name=kafka:9092", "with no port"),
        ("controller.listener.names=PLAINTEXT", "needs a listener for clients"),
    ] {
        assert_refused(&[setting], cause);
    }
    let map = "listener.security.protocol.map=B:PLAINTEXT";
    assert_refused(&[map, "listeners=PLAINTEXT://:1,B://a:1"], "both use port 1");
    assert_refused(&[map, "advertised.listeners=B://a:1"], "B is not in listeners");
    assert_refused(&[map, "inter.broker.listener.name=B"], "must name one of listeners");
}
