//! The keys in a store that replicas of the previous version may still read.

use std::{path::Path, time::Duration};

use serde_json::Value;
use stockade_policy::PolicyFolder;
use stockade_protocol::{Blob, pki::Credential};

use crate::{
    config::{ServerConfig, ServerLimits, ServerOptions},
    plane::Plane,
    store::{Store, test_database::TestDatabase},
};

pub(crate) fn config(data: &Path, database_url: String) -> ServerConfig {
    ServerConfig {
        data: data.into(),
        listen: "127.0.0.1:0".parse().unwrap(),
        database_url: Some(database_url),
        advertise: Vec::new(),
        tls: None,
        issuers: None,
        policies: None,
        certificate_lifetime: Duration::from_secs(60),
        retention: Duration::from_secs(60),
        audit_retention: Duration::from_secs(60),
        limits: ServerLimits {
            runs_per_caller: 1,
            requests_per_second: 1,
            queue_length: 1,
            queue_time: Duration::from_secs(1),
        },
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_key_changes_its_form_until_the_previous_version_has_gone() {
    let (database, folder) = (TestDatabase::start(), tempfile::tempdir().unwrap());
    let config = config(folder.path(), database.create("keys"));
    let store = Store::open(&config.location()).await.unwrap();
    store.put_lazily("format", &1).await.unwrap();
    let (mut options, policy) = (ServerOptions::default(), PolicyFolder::builtin());
    let founder = Plane::open(config.clone(), options.clone(), &policy).await;
    drop(founder.unwrap());
    let file = folder.path().join("wrapping.key");
    std::fs::write(&file, "w".repeat(32)).unwrap();
    options.wrapping_keys.push(file);
    let plane = Plane::open(config, options, &policy).await.unwrap();
    let keyring = &plane.keyring;

    // As that version reads them.
    let readable = async || {
        let fleet: Value = store.get("fleet").await.unwrap().unwrap();
        [
            store.get::<Credential>("authority").await.is_ok(),
            store.get::<Blob>("audit-key").await.is_ok(),
            fleet["signing_key"].is_string(),
        ]
    };
    let rotated = async || {
        [
            keyring.rotate_ca("admin").await.is_ok(),
            keyring.rotate_audit_key("admin").await.is_ok(),
            keyring.rotate_secrets_key("admin").await.is_ok(),
        ]
    };
    std::fs::write(folder.path().join("secrets.key.new"), "s".repeat(32)).unwrap();
    plane.revisions.rotate_key("admin").await.unwrap();
    let signer = plane.state.signer().await.unwrap();
    assert_eq!(rotated().await, [false; 3]);
    assert_eq!(readable().await, [true; 3]);

    store.put_lazily("format", &2).await.unwrap();
    keyring.keep_up().await.unwrap();
    assert_eq!(readable().await, [false; 3]);
    assert_eq!(plane.state.signer().await.unwrap(), signer);
    assert_eq!(rotated().await, [true; 3]);
}
