//! Peers that speak the protocol and break its rules.

use std::net::UdpSocket;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use stockade_protocol::Blob;
use stockade_protocol::bundle::{Seal, SignedBundle, SigningKey};
use stockade_protocol::link::{Greeting, NodeFacts, PROTOCOL, Preface, ToNode, ToReplica};
use stockade_protocol::pki::{Authority, Credential, JoinToken, NodeKey, SERVER_NAME};
use stockade_protocol::quic::{self, Channel, Dismissal};

use super::rig::{Fleet, own_address};
use crate::harness::{Finish, stockade};

const HOUR: Duration = Duration::from_secs(3600);

/// A document of the server's store, as someone who has stolen a backup reads it.
fn stolen(fleet: &Fleet, key: &str) -> String {
    let file = fleet.files.path("stolen");
    fleet.admin.call(&["backup", &file]).ok();
    let backup = std::fs::read_to_string(file).unwrap();
    let mut lines = backup.lines().map(parse::<Value>);
    let line = lines.find(|line| line["document"][0] == key).unwrap();
    line["document"][1].as_str().unwrap().to_owned()
}

fn parse<T: DeserializeOwned>(json: &str) -> T {
    serde_json::from_str(json).unwrap()
}

fn current_bundle(fleet: &Fleet) -> SignedBundle {
    let seal: Seal = parse(&parse::<Value>(&stolen(fleet, "fleet"))["stable"].to_string());
    SignedBundle {
        content: stolen(fleet, &format!("content/{}", seal.digest.hex())).into(),
        successions: Vec::new(),
        seal,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_with_the_tls_keys_but_not_the_signing_key_changes_no_policy() {
    let fleet = Fleet::start(&[]);
    let old = current_bundle(&fleet);
    fleet.push("");
    let (mut altered, mut foreign) = (current_bundle(&fleet), old.clone());
    altered.content = old.content.clone();
    let own_key = SigningKey::load(&SigningKey::generate().unwrap()).unwrap();
    foreign.seal = own_key.seal(9, old.seal.digest.clone());

    let authority = Authority::load(&parse(&stolen(&fleet, "authority"))).unwrap();
    let (address, own) = (
        own_address(),
        authority
            .issue_server(vec![SERVER_NAME.into()], HOUR)
            .unwrap(),
    );
    let endpoint = quic::listen(
        UdpSocket::bind(&address).unwrap(),
        authority.certificate(),
        &own,
        &own.key,
    )
    .unwrap();
    let node = fleet.add_node("a", &["--server", &fleet.address, "--server", &address]);
    let connection = loop {
        if let Ok(connection) = endpoint.accept().await.unwrap().await {
            break connection;
        }
    };
    let mut link = Channel::accept(&connection).await.unwrap();
    link.reader.expect::<Preface>().await.unwrap();
    link.reader.expect::<Greeting>().await.unwrap();
    for (bundle, why) in [
        (altered, "differs from what was signed"),
        (old, "does not follow revision 2"),
        (foreign, "not signed by this fleet's current key"),
    ] {
        link.send(ToNode::Bundle(bundle)).await.unwrap();
        let reason = loop {
            if let ToReplica::Rejected { reason, .. } = link.reader.expect().await.unwrap() {
                break reason;
            }
        };
        assert!(reason.contains(why), "{reason}");
        fleet.admin.await_event("bundle_refused", why);
    }
    assert_eq!(fleet.admin.result(&[], "true")["revision"], 2);
    assert_eq!(node.log().matches("activated a revision").count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_an_enrolled_node_of_a_known_version_is_served() {
    let fleet = Fleet::start(&[]);
    let node = fleet.add_node("a", &[]);
    let facts: NodeFacts = parse(&fleet.admin.node(&node.name)["report"]["facts"].to_string());
    let certified_by = |authority: &Credential| {
        let key = NodeKey::generate_private().unwrap();
        let public = NodeKey::from_request(&NodeKey::request(&key).unwrap()).unwrap();
        let certificate = Authority::load(authority)
            .unwrap()
            .issue_node(&public, HOUR)
            .unwrap();
        Some(Credential { certificate, key })
    };
    let (ours, theirs): (Credential, _) = (
        parse(&stolen(&fleet, "authority")),
        Authority::generate().unwrap(),
    );
    for (credential, protocol, why) in [
        (None, PROTOCOL, "no certificate"),
        (certified_by(&ours), PROTOCOL, "not enrolled"),
        (None, PROTOCOL + 1, "upgrade servers before nodes"),
        (certified_by(&theirs), PROTOCOL, "invalid peer certificate"),
    ] {
        if let Ok(connection) =
            quic::dial(&fleet.address, &ours.certificate, credential.as_ref()).await
        {
            let link = Channel::open(&connection, Preface { protocol }).await;
            if let Ok(mut link) = link {
                link.send(Greeting::Hello(facts.clone())).await.ok();
                assert!(link.reader.expect::<ToNode>().await.is_err());
            }
            connection.closed().await;
            assert!(Dismissal::of(&connection).is_none_or(|said| said.to_string().contains(why)));
        }
        fleet.admin.await_event("node_refused", why);
    }
}

#[test]
fn doctor_tries_quic_without_using_the_token_up() {
    let fleet = Fleet::start(&[]);
    let token = fleet.admin.invite(&[]);
    let doctor = |token: &str| stockade().args(["doctor", "--join", token]).finish();
    assert!(
        doctor(&token)
            .ok()
            .contains(&format!("{} answers", fleet.address))
    );
    let authority: Blob = Authority::generate().unwrap().certificate;
    let foreign = doctor(
        &JoinToken {
            authority,
            ..token.parse().unwrap()
        }
        .to_string(),
    );
    assert!(
        foreign.code == 1 && foreign.stdout.contains("certificate"),
        "{foreign:?}"
    );
    fleet.start_node("a", &["--join", &token]);
}
