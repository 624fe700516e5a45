//! Tokens for one sandbox.

use serde_json::json;

use super::open::Open;
use super::ports::{Forward, PERMIT, assert_reset, serve};
use crate::files::place::Place;
use crate::fleet::database::TestDatabase;
use crate::fleet::identity::Provider;
use crate::fleet::rig::{Caller, Fleet, own_address, release};
use crate::harness::{Ran, wait_until};

fn open(caller: &Caller) -> Open<'_> {
    Open::create(|| caller.command(&[]), &[])
}

/// A caller of the same server as `at`, with a new token for the sandbox.
fn worker(at: &Caller, sandbox: &Open<'_>, flags: &[&str]) -> Caller {
    let mut worker = at.clone();
    worker.token = sandbox.call("token", flags).ok().to_owned();
    worker
}

fn exec(caller: &Caller, sandbox: &Open<'_>) -> Ran {
    caller.call(&["sandbox", "exec", &sandbox.id, "true"])
}

#[test]
fn it_is_good_for_its_sandbox_on_any_replica_and_for_nothing_else() {
    let database = TestDatabase::start();
    let (url, addresses) = (database.create("tokens"), [own_address(), own_address()]);
    let flags = ["--database-url", &url, "--advertise", &addresses.join(",")];
    let [first, second] = addresses.map(|address| Fleet::start_at(address, &flags));
    first.push(PERMIT);
    let node = first.add_node("a", &[]);
    second.admin.await_state(&node.name, "ready");
    // Its maker has every role.
    let (handed, other) = (open(&first.admin), open(&first.admin));
    let worker = worker(&second.admin, &handed, &[]);
    first
        .admin
        .await_event("token_created", &format!("for sandbox {}", handed.id));

    serve(&handed);
    let id = handed.id.as_str();
    let note = first.files.file("note", "from the worker");
    worker.call(&["sandbox", "write", id, "page", &note]).ok();
    let web = Forward::start(worker.command(&["sandbox", "forward", id, "8000"]));
    assert_eq!(web.page(), "from the worker");

    let elsewhere: [&[&str]; 12] = [
        &["sandbox", "exec", &other.id, "true"],
        &["sandbox", "forward", &other.id, "8000"],
        &["sandbox", "token", id],
        &["sandbox", "create"],
        &["sandbox", "list"],
        &["run", "--", "true"],
        &["runs", "list"],
        &["runs", "cancel", &other.id],
        &["snapshot", "list"],
        &["token", "create", "more"],
        &["fleet", "list"],
        &["audit", "list"],
    ];
    for args in elsewhere {
        worker
            .call(args)
            .fails(125, &["only for the operations of sandbox"]);
    }
    let mut forger = worker.clone();
    forger.token = worker.token.replace(id, &other.id);
    exec(&forger, &other).fails(125, &["unknown"]);

    worker.call(&["sandbox", "close", id]).ok();
    wait_until("the token has died with its sandbox", || {
        exec(&worker, &handed)
            .stderr
            .contains("its token no longer works")
    });
    handed.call("token", &[]).fails(125, &["is not open"]);
    exec(&second.admin, &other).ok();
}

#[test]
fn it_obeys_its_expiry_its_makers_and_a_block() {
    let provider = Provider::start();
    let fleet = Fleet::start(&["--issuers", &provider.files.path("issuers.toml")]);
    fleet.push(PERMIT);
    let mut node = fleet.add_node("a", &[]);
    let [ada, ada_again, bob] = ["ada", "ada", "bob"].map(|name| fleet.admin.user(name, &[]));
    let sandbox = open(&ada);
    serve(&sandbox);
    bob.call(&["sandbox", "token", &sandbox.id])
        .fails(125, &["has no run"]);
    assert_eq!(bob.json(&["sandbox", "list"]), json!([]));

    let one_shot = ada.hold(&[]);
    for caller in [&ada, &fleet.admin] {
        let listed = caller.json(&["sandbox", "list"]);
        assert_eq!(
            (&listed[0]["id"], listed.get(1)),
            (&json!(sandbox.id), None)
        );
    }
    let run = ada.json(&["runs", "list"])[0]["id"].clone();
    ada.call(&["sandbox", "token", run.as_str().unwrap()])
        .fails(125, &["is not open"]);
    release(one_shot);

    let brief = worker(&ada, &sandbox, &["--expires", "1s"]);
    wait_until("it expires", || {
        exec(&brief, &sandbox).stderr.contains("has expired")
    });
    let (mut ann, expires) = (ada.clone(), jiff::Timestamp::now().as_second() + 600);
    ann.token = provider.es256(json!({ "exp": expires }));
    let issued = open(&ann)
        .call("token", &["--json", "--expires", "1d"])
        .json();
    assert_eq!(
        issued["expires"],
        jiff::Timestamp::from_second(expires).unwrap().to_string()
    );

    let (doomed, mut spared) = (worker(&ada, &sandbox, &[]), ada.clone());
    spared.token = ada_again
        .call(&["sandbox", "token", &sandbox.id])
        .ok()
        .to_owned();
    let echo = Forward::start(doomed.command(&["sandbox", "forward", &sandbox.id, "8001"]));
    let connection = echo.echoing();
    let digest = hex::encode(ring::digest::digest(
        &ring::digest::SHA256,
        ada.token.as_bytes(),
    ));
    fleet
        .admin
        .call(&["token", "revoke", &format!("token-{digest:.16}")])
        .ok();
    exec(&doomed, &sandbox).fails(125, &["has been revoked"]);
    assert_reset(connection);
    echo.ending().fails(125, &["has been revoked"]);
    exec(&spared, &sandbox).ok();

    // A node that is away cannot end the sandbox, and the token stops all the same.
    node.stop(nix::sys::signal::Signal::SIGKILL);
    fleet.admin.call(&["fleet", "block", "--caller", "ada"]);
    exec(&spared, &sandbox).fails(125, &["has blocked the caller `ada`"]);
}

#[test]
fn a_sandbox_on_this_host_has_none() {
    let place = Place::builtin();
    let sandbox = Open::create(|| place.stockade(), &[]);
    sandbox
        .call("token", &[])
        .fails(125, &["has no tokens", "same Unix user"]);
}
