//! Names, addresses, and the order in which they are checked.

use std::net::Ipv4Addr;

use tokio::io::AsyncWriteExt;

use super::rig::{CONNECT, Options, PUBLIC, Rig, assert_has, read_until};
use super::server::{Server, redirect};
use crate::CompanyProxy;
use crate::listen::PROXY;

const ANY_HOST: &str = r#"permit (principal, action == Action::"connect", resource);"#;
const PRIVATE: &str = r#"permit (principal, action == Action::"reachPrivate", resource);"#;

#[tokio::test]
async fn a_denied_name_is_never_resolved() {
    let (rig, port) = (Rig::new(CONNECT), Server::mirror().await.port);
    assert_eq!(rig.look_up("data.evil.test").await, None);
    assert_has(
        &rig.connect(&format!("evil.test:{port}")).await.unwrap_err(),
        "403 Stockade: connect evil.test",
    );
    assert_eq!(
        rig.get(&format!("http://sub.api.test:{port}/"))
            .await
            .status,
        403
    );
    assert!(rig.look_up("API.test").await.is_some());
    assert!(rig.lookups().is_empty());
    assert_eq!(
        rig.denied()[..2],
        [
            "connect data.evil.test".into(),
            format!("connect evil.test:{port}")
        ]
    );

    assert_eq!(
        rig.get(&format!("http://API.Test.:{port}/")).await.status,
        200
    );
    assert_eq!(rig.lookups(), ["api.test"]);
}

#[tokio::test]
async fn a_task_without_a_permit_gets_only_its_lookups_recorded() {
    let rig = Rig::new("");
    assert!(rig.setup.env.is_empty() && rig.setup.files.is_empty());
    assert_eq!(rig.socket(PROXY), None);
    assert_eq!(rig.look_up("api.test").await, None);
    assert_eq!(rig.denied(), ["connect api.test"]);
}

#[tokio::test]
async fn an_approved_name_has_listeners_on_its_approved_ports_only() {
    let port = Server::echo().await.port;
    let rig = Rig::new(&format!(
        r#"permit (principal, action == Action::"connect", resource in Host::"api.test") when {{ context.port == {port} }};"#
    ));
    let address = rig.look_up("db.api.test").await.unwrap();
    assert_eq!(rig.look_up("db.api.test").await, Some(address));
    assert_ne!(rig.look_up("api.test").await, Some(address));
    assert_eq!(rig.socket((address, 443).into()), None);
    assert_eq!(
        read_until(&mut rig.open((address, port)).await, "\n").await,
        "hello\n"
    );
    assert_eq!(rig.lookups(), ["db.api.test"]);
}

#[tokio::test]
async fn a_task_can_look_up_more_names_than_it_has_listeners() {
    let rig = Rig::new(ANY_HOST);
    let (old, busy) = (
        rig.look_up("old.test").await,
        rig.look_up("busy.test").await,
    );
    for number in 0..130 {
        assert!(rig.look_up(&format!("n{number}.test")).await.is_some());
        assert_eq!(rig.look_up("busy.test").await, busy);
    }
    assert_ne!(rig.look_up("old.test").await.unwrap(), old.unwrap());
}

#[tokio::test]
async fn approved_addresses_and_localhost_have_listeners_from_the_start() {
    let port = Server::echo().await.port;
    let rig = Rig::new(&format!(
        r#"permit (principal, action in [Action::"connect", Action::"reachPrivate"], resource)
           when {{ resource in [Host::"localhost", Host::"10.1.2.3"] && context.port == {port} }};"#
    ));
    rig.resolve("localhost", &["127.0.0.1"]);
    for address in [Ipv4Addr::LOCALHOST, Ipv4Addr::new(10, 1, 2, 3)] {
        assert_eq!(
            read_until(&mut rig.open((address, port)).await, "\n").await,
            "hello\n"
        );
    }
    assert_eq!(rig.dialled(), ["127.0.0.1", "10.1.2.3"]);
    assert_has(&rig.setup.env["no_proxy"], "localhost");
}

#[tokio::test]
async fn a_name_that_changes_its_answer_reaches_no_private_address() {
    let target = format!("api.test:{}", Server::echo().await.port);
    let rig = Rig::new(CONNECT);
    rig.resolve(
        "api.test",
        &[PUBLIC, "127.0.0.1", "::ffff:10.0.0.1", "10.0.0.2 11.0.0.2"],
    );
    rig.connect(&target).await.unwrap();
    assert_has(&rig.connect(&target).await.unwrap_err(), "reachPrivate");
    assert_has(&rig.connect(&target).await.unwrap_err(), "reachPrivate");
    rig.connect(&target).await.unwrap();
    assert_eq!(rig.dialled(), [PUBLIC, "11.0.0.2"]);
    assert_eq!(rig.lookups().len(), 4, "each connection resolves once");

    let permitted = Rig::new(&format!("{CONNECT}{PRIVATE}"));
    permitted.resolve("api.test", &["127.0.0.1"]);
    permitted.connect(&target).await.unwrap();
}

#[tokio::test]
async fn a_redirect_is_a_new_request() {
    let decoy = Server::mirror().await;
    let location = format!("http://127.0.0.1:{}/", decoy.port);
    let url = format!(
        "http://api.test:{}/",
        Server::http(move |_| redirect(&location)).await.port
    );
    for (policies, status, connections) in [
        (ANY_HOST.into(), 403, 0),
        (format!("{ANY_HOST}{PRIVATE}"), 200, 1),
    ] {
        let rig = Rig::new(&policies);
        let answer = rig.get(&url).await;
        assert_eq!(
            rig.get(answer.headers["location"].to_str().unwrap())
                .await
                .status,
            status
        );
        assert_eq!(decoy.connections(), connections);
    }
}

#[tokio::test]
async fn every_spelling_of_a_private_address_needs_the_permit() {
    let port = Server::echo().await.port;
    let (rig, permitted) = (
        Rig::new(ANY_HOST),
        Rig::new(&format!("{ANY_HOST}{PRIVATE}")),
    );
    for spelling in [
        "2130706433",
        "0177.0.0.1",
        "0x7f.1",
        "[::ffff:127.0.0.1]",
        "[64:ff9b::7f00:1]",
        "[2002:7f00:1::]",
    ] {
        assert_has(
            &rig.connect(&format!("{spelling}:{port}"))
                .await
                .unwrap_err(),
            "reachPrivate",
        );
        permitted
            .connect(&format!("{spelling}:{port}"))
            .await
            .unwrap();
    }
    assert!(rig.dialled().is_empty());
}

#[tokio::test]
async fn no_policy_reaches_link_local_addresses_or_the_control_plane() {
    let (control_plane, other) = (Server::echo().await.port, Server::echo().await.port);
    let mut options = Options {
        settings: "[hosts]\n'pinned.test' = '127.0.0.9'".into(),
        ..Default::default()
    };
    options.outside.control_plane = vec![("0.0.0.0".parse().unwrap(), control_plane)];
    let rig = Rig::with(&format!("{ANY_HOST}{PRIVATE}"), options);
    rig.resolve("link.test", &["11.0.0.1 169.254.77.7"]);
    rig.resolve("plane.test", &["127.0.0.1"]);
    for host in ["169.254.77.7", "link.test", "[fe80::77]", "0.0.0.0"] {
        assert_has(
            &rig.connect(&format!("{host}:{other}")).await.unwrap_err(),
            "link-local",
        );
    }
    for host in [
        "127.0.0.1",
        "plane.test",
        "pinned.test",
        "[::ffff:127.0.0.2]",
    ] {
        assert_has(
            &rig.connect(&format!("{host}:{control_plane}"))
                .await
                .unwrap_err(),
            "control plane",
        );
    }
    assert!(rig.dialled().is_empty());
    rig.connect(&format!("pinned.test:{other}")).await.unwrap();
    assert_eq!(rig.dialled(), ["127.0.0.9"]);
}

#[tokio::test]
async fn the_control_planes_port_is_closed_while_its_name_does_not_resolve() {
    let port = Server::echo().await.port;
    let mut options = Options::default();
    options.outside.control_plane = vec![("plane.invalid".parse().unwrap(), port)];
    let rig = Rig::with(&format!("{ANY_HOST}{PRIVATE}"), options);
    let target = format!("127.0.0.1:{port}");
    assert_has(&rig.connect(&target).await.unwrap_err(), "did not resolve");
    rig.resolve("plane.invalid", &["11.0.0.9"]);
    rig.connect(&target).await.unwrap();
}

#[test]
fn metadata_names_are_known_in_their_normal_form() {
    let name: stockade_policy::HostName = "Metadata.Google.Internal.".parse().unwrap();
    assert!(crate::is_metadata_name(name.as_str()));
    assert!(!crate::is_metadata_name("metadata.example.com"));
}

#[tokio::test]
async fn a_company_proxy_is_given_checked_addresses_unless_it_resolves() {
    // It tells the client what it was asked, in place of a server's greeting.
    let company = Server::tcp(|mut stream, _| async move {
        let head = read_until(&mut stream, "\r\n\r\n").await;
        stream
            .write_all(format!("HTTP/1.1 200 OK\r\n\r\n{head}").as_bytes())
            .await
            .ok()
    });
    let url = format!("http://user:pass@127.0.0.1:{}", company.await.port);
    let port = Server::echo().await.port;
    for (resolves, asked_for) in [(false, PUBLIC), (true, "api.test")] {
        let mut options = Options::default();
        options.outside.company_proxy = Some(
            CompanyProxy::new(&url, "direct.test", resolves)
                .unwrap()
                .into(),
        );
        let rig = Rig::with(ANY_HOST, options);
        let head = read_until(&mut rig.connect("api.test:443").await.unwrap(), "\r\n\r\n").await;
        assert_has(&head, &format!("CONNECT {asked_for}:443 "));
        assert_has(&head, "Proxy-Authorization: Basic dXNlcjpwYXNz");
        assert_eq!(rig.lookups().is_empty(), resolves);
        assert_has(
            &rig.connect("10.0.0.1:443").await.unwrap_err(),
            "reachPrivate",
        );
        let mut direct = rig.connect(&format!("direct.test:{port}")).await.unwrap();
        assert_eq!(read_until(&mut direct, "\n").await, "hello\n");
    }
}

#[tokio::test]
async fn a_flood_of_denials_is_cut_short() {
    let rig = Rig::new("");
    for number in 0..250 {
        rig.look_up(&format!("n{}.test", number / 2)).await;
    }
    assert_eq!(rig.denied()[99..], ["connect n99.test", "connect (more)"]);
}
