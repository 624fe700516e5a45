//! Suspensions, revoked JWTs, and blocks of groups.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::database::TestDatabase;
use super::identity::Provider;
use super::rig::{Caller, Fleet, http_client, outcome, own_address, release};
use crate::agents::open::Open;
use crate::agents::ports::{Forward, PERMIT, assert_reset, serve};
use crate::harness::{Finish, Ran, wait_until};

const SUSPENDED: &str = "has suspended `corp:mallory`";

fn with_token(at: &Caller, token: &str) -> Caller {
    let mut caller = at.clone();
    caller.token = token.into();
    caller
}

fn get(caller: &Caller, path: &str) -> reqwest::blocking::Response {
    let request = http_client().get(format!("{}{path}", caller.server));
    request.bearer_auth(&caller.token).send().unwrap()
}

/// Asks every route of the OpenAPI document that needs credentials.
#[track_caller]
fn assert_every_route_is_closed(caller: &Caller) {
    let (http, document) = (http_client(), get(caller, "/openapi.json"));
    let mut asked = 0;
    for (path, item) in document.json::<Value>().unwrap()["paths"]
        .as_object()
        .unwrap()
    {
        let parts = path.split('/');
        let parts = parts.map(|part| if part.starts_with('{') { "1" } else { part });
        let url = caller.server.clone() + &Vec::from_iter(parts).join("/");
        let operations = item.as_object().unwrap().iter();
        for (method, _) in operations.filter(|(_, it)| it["security"] != json!([])) {
            let request = http.request(method.to_uppercase().parse().unwrap(), &url);
            let answer = request.bearer_auth(&caller.token).send().unwrap();
            assert_eq!(answer.status(), 401, "{method} {path}");
            assert!(answer.text().unwrap().contains(SUSPENDED), "{path}");
            asked += 1;
        }
    }
    assert!(asked > 60);
}

/// A provider whose group `staff` are administrators.
fn provider_of_admins() -> (Provider, String) {
    let provider = Provider::start();
    let settings = std::fs::read_to_string(provider.files.path("issuers.toml")).unwrap();
    let settings = settings.replace("view =", "admin = ['staff'], view =");
    let file = provider.files.file("issuers.toml", settings);
    (provider, file)
}

#[test]
fn a_suspension_closes_every_route_and_stream_on_every_replica() {
    let (database, (provider, issuers)) = (TestDatabase::start(), provider_of_admins());
    let (url, addresses) = (database.create("suspend"), [own_address(), own_address()]);
    let advertised = addresses.join(",");
    let flags = [
        "--database-url",
        &url,
        "--advertise",
        &advertised,
        "--issuers",
        &issuers,
    ];
    let [first, second] = addresses.map(|address| Fleet::start_at(address, &flags));
    let admin = &first.admin;
    first.push(PERMIT);
    let node = first.add_node("a", &[]);
    second.admin.await_state(&node.name, "ready");

    let jwt = |issued: i64| provider.es256(json!({"sub": "mallory", "iat": issued}));
    let mallory = with_token(&second.admin, &jwt(jiff::Timestamp::now().as_second()));
    let spare = mallory.user("spare", &["--role", "admin,run"]);
    let (deeper, bystander) = (spare.user("deeper", &[]), second.admin.user("bob", &[]));
    let join_token = spare.invite(&[]);
    let sandbox = Open::create(|| mallory.command(&[]), &[]);
    serve(&sandbox);
    let worker = with_token(&mallory, sandbox.call("token", &[]).ok());
    let forward = Forward::start(worker.command(&["sandbox", "forward", &sandbox.id, "8001"]));
    let connection = forward.echoing();
    let run = deeper.call(&["run", "--background", "--", "sleep", "300"]);
    let stream = get(&deeper, &format!("/v1/runs/{}/stream", run.ok()));
    assert_eq!(stream.status(), 200);
    let brief = spare.user("brief", &[]);
    let orphan = brief.call(&["run", "--background", "--", "sleep", "300"]);
    spare.call(&["token", "revoke", "brief"]).ok();
    let unrelated = bystander.hold(&[]);
    let own = spare.call(&["fleet", "suspend", "corp:mallory"]);
    own.fails(125, &["your own credentials"]);

    // While the node stands still no run can end, so it is the suspension that cuts these.
    kill(node.pid(), Signal::SIGSTOP).unwrap();
    let order = [
        "fleet",
        "suspend",
        "corp:mallory",
        "--reason",
        "case 7",
        "--json",
    ];
    let order = admin
        .command(&order)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert!(stream.bytes().is_err());
    assert_reset(connection);
    kill(node.pid(), Signal::SIGCONT).unwrap();
    let ordered = Ran::from(order.wait_with_output().unwrap());
    ordered.ok();
    let ordered = ordered.json();
    assert_eq!(ordered["ended"], 3, "{ordered}");
    assert_eq!(ordered["tokens"].as_array().unwrap().len(), 2);
    assert_eq!(ordered["unattributed"], 0);
    for id in [run.ok(), orphan.ok(), &sandbox.id] {
        let shown = admin.json(&["runs", "show", id]);
        assert_eq!(shown["result"]["status"], "cancelled", "{shown}");
    }
    release(unrelated);

    assert_every_route_is_closed(&mallory);
    assert_every_route_is_closed(&with_token(admin, &spare.token));
    deeper.call(&["whoami"]).fails(125, &[SUSPENDED]);
    let joined = first.node_command("b", &["--join", &join_token]).finish();
    joined.fails(125, &[SUSPENDED]);
    let listed = &second.admin.json(&["fleet", "suspensions"])[0];
    assert_eq!(listed["holders"], json!(["brief", "deeper", "spare"]));
    admin.await_event("suspended", "`corp:mallory`: case 7");
    let refusals = admin.audit(&["--kind", "refusal", "--caller", "corp:mallory"]);
    assert!(!refusals.is_empty());

    admin.call(&["fleet", "reinstate", "corp:mallory"]).ok();
    for caller in [&mallory, &spare, &deeper] {
        caller.call(&["whoami"]).ok();
    }
    admin.call(&["fleet", "suspend", "corp:mallory"]).ok();
    let revoking = ["fleet", "reinstate", "corp:mallory", "--revoke"];
    admin.call(&revoking).ok();
    admin.call(&revoking).fails(125, &["no such suspension"]);
    for caller in [&mallory, &spare, &deeper] {
        caller.call(&["whoami"]).fails(125, &["revoked"]);
    }
    let joined = first.node_command("b", &["--join", &join_token]).finish();
    joined.fails(125, &["unknown"]);
    let anew = with_token(&mallory, &jwt(jiff::Timestamp::now().as_second() + 1));
    assert_eq!(anew.json(&["whoami"])["name"], "corp:mallory");
    bystander.call(&["whoami"]).ok();
}

#[test]
fn whoever_owns_the_server_gets_back_in_and_what_was_stolen_stays_closed() {
    let (provider, issuers) = provider_of_admins();
    let mut fleet = Fleet::start(&["--issuers", &issuers]);
    let stolen = fleet.admin.clone();
    let ann = with_token(&stolen, &provider.es256(json!({})));
    ann.call(&["fleet", "suspend", "admin"]).ok();
    stolen.call(&["whoami"]).fails(125, &["suspended `admin`"]);

    fleet.restart(Signal::SIGTERM);
    let owner = fleet.admin.clone();
    let name = owner.json(&["whoami"])["name"].clone();
    assert!(name.as_str().unwrap().starts_with("admin-"), "{name}");
    stolen.call(&["whoami"]).fails(125, &["suspended `admin`"]);
    owner.call(&["token", "revoke", "corp:ann"]).ok();
    ann.call(&["whoami"]).fails(125, &["have been revoked"]);
    let unknown = owner.call(&["token", "revoke", "other:ann"]);
    unknown.fails(125, &["no token"]);
    let users = owner.call(&["fleet", "suspend", "app/eve"]);
    users.fails(125, &["delegate's user"]);

    owner
        .call(&["fleet", "reinstate", "admin", "--revoke"])
        .ok();
    stolen.call(&["whoami"]).fails(125, &["revoked"]);
    fleet.restart(Signal::SIGTERM);
    assert_eq!(fleet.admin.json(&["whoami"])["name"], "admin");
}

#[test]
fn a_block_of_a_group_ends_its_members_runs_also_on_a_node_that_was_away() {
    let mut fleet = Fleet::start(&[]);
    let (node, admin) = (fleet.add_node("a", &[]), fleet.admin.clone());
    let ann = admin.user("ann", &["--group", "staff", "--group", "interns"]);
    let bob = admin.user("bob", &["--group", "staff"]);
    let (hers, his) = (ann.hold(&[]), bob.hold(&[]));
    let block = ["fleet", "block", "--group", "interns"];
    let blocked = admin.json(&block);
    assert!(
        blocked["ended"] == 1 && blocked["never_seen"] == false,
        "{blocked}"
    );
    outcome(hers).fails(125, &["blocked the group `interns`"]);
    release(his);
    assert_eq!(ann.result(&[], "true")["status"], "denied");
    assert_eq!(get(&ann, "/v1/tasks").text().unwrap(), "[]");
    assert_eq!(
        admin.json(&["fleet", "blocks"]),
        json!([{"group": "interns"}])
    );
    // What the released client asks for.
    assert_eq!(get(&admin, "/v1/blocks").text().unwrap(), "[]");
    let misspelt = admin.json(&["fleet", "block", "--group", "intern"]);
    assert_eq!(misspelt["never_seen"], true);
    admin.call(&["fleet", "unblock", "--group", "interns"]).ok();

    let run = ann.call(&["run", "--background", "--", "sleep", "300"]);
    kill(node.pid(), Signal::SIGSTOP).unwrap();
    fleet.restart(Signal::SIGTERM);
    let doubted = admin.call(&block);
    kill(node.pid(), Signal::SIGCONT).unwrap();
    doubted.fails(1, &["cannot tell", run.ok(), &node.name]);
    wait_until("the run has been ended", || {
        admin.json(&["runs", "show", run.ok()])["result"]["status"] == "cancelled"
    });
}
