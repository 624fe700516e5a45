//! What the old CA's key is good for after a rotation, and what becomes of a node that keeps that CA.

use std::time::Duration;

use serde_json::json;
use stockade_protocol::Blob;
use stockade_protocol::handover::{Binding, Followed, Handover};
use stockade_protocol::link::{
    Call, Enrolment, Greeting, NodeStatus, PROTOCOL, Preface, ToNode, ToReplica,
};
use stockade_protocol::pki::{Authority, Credential, JoinToken, NodeKey, SERVER_NAME};
use stockade_protocol::quic::{self, Channel};

use super::{rotation::behind, stolen};
use crate::fleet::rig::{Fleet, release};
use crate::harness::wait_until;

const HOUR: Duration = Duration::from_secs(3600);

fn stolen_ca(fleet: &Fleet) -> Authority {
    Authority::load(&serde_json::from_str(&stolen(fleet)["authority"]).unwrap()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_drops_a_replica_that_has_only_the_old_key() {
    let fleet = Fleet::start(&[]);
    let old = stolen_ca(&fleet);
    let own = old.issue_server(vec![SERVER_NAME.into()], HOUR).unwrap();
    let socket = crate::fleet::rig::udp_only();
    let address = socket.local_addr().unwrap().to_string();
    let endpoint = quic::listen(socket, old.certificate(), &own, &own.key).unwrap();
    let node = fleet.add_node("a", &["--server", &fleet.address, "--server", &address]);
    let connection = loop {
        if let Ok(connection) = endpoint.accept().await.unwrap().await {
            break connection;
        }
    };
    let task = fleet.admin.hold(&[]);
    fleet.admin.call(&["fleet", "rotate-ca"]).ok();
    assert_eq!(behind(&fleet), json!({}));

    let key = quic::peer_certificate(&connection).unwrap().key;
    let invented = Authority::load(&Authority::generate().unwrap()).unwrap();
    for authority in [&old, &invented] {
        let certificate = authority.issue_node(&key, HOUR).unwrap();
        let handover = Handover::new(authority, certificate, &Binding::of(&connection).unwrap());
        let call = Call::Handover(Box::new(handover.unwrap()));
        if let Ok(mut channel) = Channel::open(&connection, call).await {
            assert!(channel.reader.expect::<Followed>().await.is_err());
        }
    }
    wait_until("the node leaves", || connection.close_reason().is_some());
    assert!(
        node.log()
            .contains("does not hold the key of the fleet's new CA")
    );
    assert!(endpoint.accept().await.unwrap().await.is_err());
    release(task);
}

/// A node that only connects. It has no features, like one of the previous version.
struct Peer {
    token: JoinToken,
    key: Blob,
    public: NodeKey,
}

impl Peer {
    async fn enrol(token: JoinToken) -> Self {
        let key = NodeKey::generate_private().unwrap();
        let request = NodeKey::request(&key).unwrap();
        let public = NodeKey::from_request(&request).unwrap();
        let connection = quic::dial(&token.servers[0], &token.authority, None).await;
        let preface = Preface { protocol: PROTOCOL };
        let mut link = Channel::open(&connection.unwrap(), preface).await.unwrap();
        let secret = token.secret.clone();
        link.send(Greeting::Enrol { secret, request })
            .await
            .unwrap();
        link.reader.expect::<Enrolment>().await.unwrap();
        Self { token, key, public }
    }

    /// Whether the server gives it orders when it shows a certificate from `issuer`.
    async fn is_served(&self, fleet: &Fleet, issuer: &Authority) -> bool {
        let credential = Credential {
            certificate: issuer.issue_node(&self.public, HOUR).unwrap(),
            key: self.key.clone(),
        };
        let dial = quic::dial(&fleet.address, &self.token.authority, Some(&credential));
        let Ok(connection) = dial.await else {
            return false;
        };
        let facts = json!({
            "hostname": "elderly", "version": "0", "kernel": "0", "capacity": 1,
            "enforcement": {"landlock_abi": 0, "cgroups": "none", "seccomp": false},
        });
        let orders = async {
            let mut link = Channel::open(&connection, Preface { protocol: PROTOCOL }).await?;
            let hello = Greeting::Hello(serde_json::from_value(facts).unwrap());
            link.send(hello).await?;
            link.send(ToReplica::Status(NodeStatus::default())).await?;
            link.reader.expect::<ToNode>().await
        };
        let is_served = orders.await.is_ok();
        connection.close(0u32.into(), b"");
        fleet.admin.await_state(&self.public.node_id(), "offline");
        is_served
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_old_ca_admits_only_a_named_node_that_cannot_follow() {
    let fleet = Fleet::start(&[]);
    let invite = || fleet.admin.invite(&[]).parse().unwrap();
    let (old, elderly) = (stolen_ca(&fleet), Peer::enrol(invite()).await);
    let id = elderly.public.node_id();
    assert!(elderly.is_served(&fleet, &old).await);
    wait_until("its report is stored", || {
        !fleet.admin.node(&id)["report"].is_null()
    });
    let rotated = fleet.admin.call(&["fleet", "rotate-ca"]);
    rotated.fails(0, &[&id, "elderly", "upgrade it"]);
    assert!(elderly.is_served(&fleet, &old).await);

    let (new, current) = (stolen_ca(&fleet), Peer::enrol(invite()).await);
    assert!(current.is_served(&fleet, &new).await);
    assert!(!current.is_served(&fleet, &old).await);
    fleet.admin.await_event("node_refused", "has been replaced");
    assert_eq!(behind(&fleet), json!({&id: "too_old"}));

    let finish = ["fleet", "rotate-ca", "--finish", "--force"];
    fleet.admin.call(&finish[..3]).fails(125, &[&id]);
    fleet.admin.call(&finish).fails(0, &[&id, "locked out"]);
    assert!(!elderly.is_served(&fleet, &old).await);
}
