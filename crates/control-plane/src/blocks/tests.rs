//! The orders that a replica of the previous version would ignore.

use jiff::Timestamp;
use stockade_policy::PolicyFolder;

use crate::{
    auth::{Source, revoke_jwts},
    config::ServerOptions,
    key_upgrade_tests::config,
    plane::Plane,
    store::{Store, test_database::TestDatabase},
    wire::{BlockTarget, NewSuspension, Relabelling},
};

#[tokio::test(flavor = "multi_thread")]
async fn orders_that_the_previous_version_would_ignore_are_refused_until_it_has_gone() {
    let (database, folder) = (TestDatabase::start(), tempfile::tempdir().unwrap());
    let config = config(folder.path(), database.create("orders"));
    let store = Store::open(&config.location()).await.unwrap();
    store.put_lazily("format", &1).await.unwrap();
    let (options, policy) = (ServerOptions::default(), PolicyFolder::builtin());
    let plane = Plane::open(config, options, &policy).await.unwrap();
    let admin = Source {
        token: None,
        expires: Timestamp::MAX,
        issued: None,
        lineage: vec!["admin".into()],
        outlasts_expiry: false,
    };
    let (group, caller) = (
        BlockTarget::Group("interns".into()),
        BlockTarget::Caller("eve".into()),
    );
    let unchanged = Relabelling::default();
    let refusals = async || {
        let new = NewSuspension {
            caller: "mallory".into(),
            reason: String::new(),
        };
        let errors = [
            plane.blocks.suspend(&admin, new).await.err(),
            plane.blocks.add("admin", &group).await.err(),
            revoke_jwts(&plane.store, "corp:ann").await.err(),
            plane.fleet.relabel("absent", &unchanged).await.err(),
        ];
        errors.map(|error| error.map(|error| error.status.as_u16()))
    };
    assert_eq!(refusals().await, [Some(409); 4]);
    assert!(!plane.suspensions.holds("mallory").await.unwrap());
    plane.blocks.add("admin", &caller).await.unwrap();

    store.put_lazily("format", &2).await.unwrap();
    assert_eq!(refusals().await, [None, None, None, Some(404)]);
    assert!(plane.suspensions.holds("mallory").await.unwrap());
}
