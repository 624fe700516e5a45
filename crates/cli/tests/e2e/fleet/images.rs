//! Images on a fleet: tags and digests, credentials, uploads, placement and the log.

use std::fs::{self, File};

use serde_json::{Value, json};

use super::confirmations::serve_as_stuck_node;
use super::rig::{Caller, Daemon, Fleet};
use crate::harness::{Decoys, Finish, Ran, wait_until};
use crate::images::{Layer, Registry, Tiny, skopeo};

const RUN: &str = r#"permit (principal, action == Action::"run", resource);"#;

/// A permit for every image at or beneath this name.
pub fn permit_images(name: &str) -> String {
    format!(r#"permit (principal, action == Action::"useImage", resource in Image::"{name}");"#)
}

/// A folder that lets anyone run its tasks, and gives them nothing of the host.
pub fn folder(files: &Decoys, cedar: &str, toml: &str) -> String {
    files.file("images/main.cedar", format!("{RUN}\n{cedar}"));
    files.file("images/tasks.toml", toml);
    files.path("images")
}

/// Writes an image whose `/which` holds its name, and returns its reference and digest.
pub fn image(files: &Decoys, name: &str) -> (String, String) {
    let layer = Layer::new()
        .program("/bin/cat")
        .program("/bin/sh")
        .file("which", name);
    let digest = Tiny::new().layer(layer).write(files.path(name));
    (format!("oci:{}", files.path(name)), digest)
}

fn push(fleet: &Fleet, cedar: &str, toml: &str) -> Ran {
    let folder = folder(&fleet.files, cedar, toml);
    fleet.admin.call(&["policy", "push", "--wait", &folder])
}

/// The result of printing `/which`.
fn which(caller: &Caller, flags: &[&str]) -> Value {
    let run = [&["run", "--json"], flags, &["--", "/bin/cat", "/which"]];
    caller.call(&run.concat()).json()
}

#[track_caller]
fn shows(result: &Value, text: &str) {
    assert_eq!(result["stdout"], text, "{result}");
}

#[track_caller]
fn is_denied(result: &Value, action: &str) {
    assert_eq!(
        (&result["status"], &result["denials"][0]["action"]),
        (&json!("denied"), &json!(action)),
        "{result}"
    );
}

/// A run's records, once the log has its end.
pub fn records(admin: &Caller, result: &Value) -> Vec<Value> {
    let of_run = || admin.audit(&["--run", result["id"].as_str().unwrap()]);
    let is_end = |record: &Value| record["kind"] == "run_ended" || record["kind"] == "run_refused";
    wait_until("the run is on record", || of_run().iter().any(is_end));
    of_run()
}

/// The image that a run's record of this kind names.
pub fn logged_image(admin: &Caller, result: &Value, kind: &str) -> String {
    let records = records(admin, result);
    let found = records
        .iter()
        .find(|record| record["kind"] == kind && record["action"] == "useImage");
    found.unwrap_or_else(|| panic!("{records:#?}"))["resource"]
        .as_str()
        .unwrap()
        .into()
}

fn await_image(admin: &Caller, node: &Daemon, reference: &str) {
    wait_until("the node reports the image", || {
        let held = &admin.node(&node.name)["report"]["images"];
        held.as_array()
            .is_some_and(|held| held.contains(&json!(reference)))
    });
}

#[test]
fn a_push_pins_a_tasks_tag_and_nodes_fetch_it_ahead_with_the_fleets_secret() {
    let (fleet, registry) = (Fleet::start(&[]), Registry::with_password());
    let (node, admin) = (fleet.add_node("a", &[]), &fleet.admin);
    let [(one, first), (two, second)] = ["one", "two"].map(|name| image(&fleet.files, name));
    let (app, address) = (registry.push(&one, "team/app:1"), &registry.address);
    let cedar = permit_images(&format!("{address}/team"));
    let toml = format!(
        "[tasks.shell]\nimage = '{app}'\n[tasks.idle]\nimage = '{address}/unpermitted/app'\n\
         [image_registries.'{address}']\nsecret = 'LOGIN'"
    );
    push(&fleet, &cedar, &toml).fails(125, &["cannot resolve", "stockade secret set LOGIN"]);
    let login = File::open(fleet.files.file("login", Registry::LOGIN)).unwrap();
    admin
        .command(&["secret", "set", "LOGIN"])
        .stdin(login)
        .finish()
        .ok();
    push(&fleet, &cedar, &toml.replace("app:1", "app:absent"))
        .fails(125, &["cannot resolve", "app:absent"]);
    push(&fleet, &cedar, &format!("[tasks.shell]\nimage = '{one}'")).fails(125, &["no node opens"]);
    let pinned = admin.json(&[
        "policy",
        "push",
        "--wait",
        "--canary=100",
        &folder(&fleet.files, &cedar, &toml),
    ])["revision"]
        .to_string();
    await_image(admin, &node, &format!("{address}/team/app@{first}"));
    let listed = admin.json(&["image", "list"]);
    let held = json!({
        "reference": format!("{address}/team/app@{first}"),
        "tags": ["1"], "tasks": ["shell"], "nodes": [node.name],
    });
    assert_eq!((&listed[0], &listed[1]["nodes"]), (&held, &json!([])));

    registry.push(&two, "team/app:1");
    let ran = which(admin, &[]);
    shows(&ran, "one");
    assert_eq!(
        logged_image(admin, &ran, "decision"),
        format!("{address}/team/app@{first}")
    );
    assert_eq!(
        records(admin, &ran)[0]["grant"]["image"],
        format!("{app}@{first}")
    );
    let ran = which(admin, &["--image", &app]);
    shows(&ran, "two");
    assert!(logged_image(admin, &ran, "decision").ends_with(&second));

    let pulled = fleet.files.path("pulled");
    admin.call(&["policy", "pull", &pulled]).ok();
    assert!(
        fs::read_to_string(format!("{pulled}/pushed-images.toml"))
            .unwrap()
            .contains(&first)
    );
    admin.call(&["policy", "push", "--wait", &pulled]).ok();
    shows(&which(admin, &[]), "two");
    admin.call(&["policy", "rollback", "--wait", &pinned]).ok();
    shows(&which(admin, &[]), "one");

    assert_eq!(registry.count("/unpermitted/"), 0);
    let log = Value::from(admin.audit(&[])).to_string() + &node.log() + &fleet.server.log();
    assert!(!log.contains(Registry::LOGIN));
}

#[test]
fn policy_sees_the_digest_and_replay_asks_again() {
    let (fleet, registry) = (Fleet::start(&[]), Registry::start());
    let (_node, admin) = (fleet.add_node("a", &[]), &fleet.admin);
    let [(one, first), (two, second)] = ["one", "two"].map(|name| image(&fleet.files, name));
    let [good, bad, other] = [
        (&one, "team/app:good"),
        (&two, "team/app:bad"),
        (&one, "other/app:1"),
    ]
    .map(|(from, name)| registry.push(from, name));
    let permit = permit_images(&format!("{}/team", registry.address));
    let banning = |digest: &str| {
        format!(
            r#"{permit} forbid (principal, action == Action::"useImage", resource) when {{ context.digest == "{digest}" }};"#
        )
    };
    push(&fleet, &banning(&second), "[tasks.shell]").ok();

    is_denied(&which(admin, &["--image", &other]), "useImage");
    is_denied(
        &which(admin, &["--image", &good, "--user", "root"]),
        "beRoot",
    );
    let refused = which(admin, &["--image", &bad]);
    is_denied(&refused, "useImage");
    assert!(logged_image(admin, &refused, "denial").ends_with(&second));
    let ran = which(admin, &["--image", &good]);
    shows(&ran, "one");
    records(admin, &ran);
    assert_eq!(registry.count("/other/") + registry.count(&second), 0);

    let replay = |cedar: &str, toml| {
        let report = admin
            .call(&[
                "policy",
                "replay",
                "--json",
                &folder(&fleet.files, cedar, toml),
            ])
            .json();
        let changes = report["changes"].as_array().unwrap().iter();
        let line = |change: &Value| {
            format!(
                "{} {}",
                change["allowed"],
                change["resource"].as_str().unwrap()
            )
        };
        (
            changes.map(line).collect::<Vec<_>>(),
            report["unknown"].as_array().map_or(0, Vec::len),
        )
    };
    assert_eq!(replay(&banning(&second), "[tasks.shell]"), (vec![], 0));
    let app = format!("{}/team/app", registry.address);
    let swapped = vec![
        format!("false {app}@{first}"),
        format!("true {app}@{second}"),
    ];
    assert_eq!(replay(&banning(&first), "[tasks.shell]"), (swapped, 0));
    assert_eq!(
        replay(&banning(&second), "[tasks.shell]\nstorage = 'disk'").1,
        1
    );

    let open = admin.call(&["sandbox", "create", "--image", &good]);
    let exec = || admin.call(&["sandbox", "exec", open.ok(), "/bin/cat", "/which"]);
    assert_eq!(exec().ok(), "one");
    push(&fleet, &banning(&first), "[tasks.shell]").ok();
    let status = || admin.json(&["runs", "show", open.ok()])["result"]["status"].clone();
    wait_until("the revision has ended the sandbox", || {
        status() == "cancelled"
    });
}

#[test]
fn a_layout_or_an_archive_is_the_callers_upload_and_claims_no_registry() {
    let fleet = Fleet::start(&[]);
    let (_node, admin, files) = (fleet.add_node("a", &[]), &fleet.admin, &fleet.files);
    let (layout, digest) = image(files, "one");
    let archive = format!(
        "docker-archive:{}:registry.example/team/app:1",
        files.path("saved.tar")
    );
    skopeo().args([&layout, &archive]).finish().ok();
    push(&fleet, &permit_images("registry.example"), "[tasks.shell]").ok();
    is_denied(&which(admin, &["--image", &archive]), "useImage");

    push(&fleet, &permit_images("upload"), "[tasks.shell]").ok();
    shows(&which(admin, &["--image", &archive]), "one");
    let input = files.file("in/a.txt", "from the workspace, ");
    let ran = admin
        .call(&[
            "run", "--json", "--image", &layout, "--in", &input, "/bin/cat", "a.txt", "/which",
        ])
        .json();
    shows(&ran, "from the workspace, one");
    assert_eq!(
        logged_image(admin, &ran, "decision"),
        format!("upload@{digest}")
    );

    // The node could read this very path, since it shares the caller's host.
    let (status, answer) = admin.post(
        "/v1/runs",
        &[],
        &json!({"image": layout, "argv": ["/bin/cat", "/which"]}),
    );
    assert!(
        (400..500).contains(&status) && answer.to_string().contains("no node opens"),
        "{answer}"
    );
    let absent = format!("oci:{}", files.folder("empty"));
    admin
        .call(&["run", "--image", &absent, "true"])
        .fails(125, &["nor an OCI layout"]);
    assert_eq!(
        fs::read_dir(files.path("a/agent/inputs")).unwrap().count(),
        0
    );
}

#[test]
fn a_run_prefers_a_node_that_holds_its_image() {
    let (fleet, registry) = (Fleet::start(&[]), Registry::start());
    let (nodes, admin) = (
        ["a", "b"].map(|name| (name, fleet.add_node(name, &[]))),
        &fleet.admin,
    );
    push(&fleet, &permit_images(&registry.address), "[tasks.shell]").ok();
    for (name, node) in &nodes {
        let app = registry.push(
            &image(&fleet.files, &format!("for-{name}")).0,
            &format!("{name}:1"),
        );
        // The sandbox stays, so that this node is the busier one or no less busy.
        admin
            .call(&[
                "sandbox",
                "create",
                "--image",
                &app,
                "--on",
                &format!("name={name}"),
            ])
            .ok();
        await_image(admin, node, &app);
        for _ in 0..2 {
            assert_eq!(which(admin, &["--image", &app])["node"], node.name);
        }
    }
}

#[test]
fn a_node_without_features_is_named_at_a_push_and_gets_no_run_that_needs_one() {
    let (fleet, runtime) = (Fleet::start(&[]), tokio::runtime::Runtime::new().unwrap());
    let admin = &fleet.admin;
    runtime.spawn(serve_as_stuck_node(
        admin.invite(&["--label=age=old"]).parse().unwrap(),
    ));
    let old = || admin.json(&["fleet", "list"])[0].clone();
    wait_until("the node is ready", || old()["state"] == "ready");
    let old = old()["id"].as_str().unwrap().to_owned();
    admin
        .bash(&["--storage=disk"], "true")
        .finish()
        .fails(125, &["the feature `disk`"]);
    admin
        .bash(&["--storage=memory", "--background"], "true")
        .finish()
        .ok();
    let cedar = permit_images("upload");
    let second_edition = folder(&fleet.files, "", "edition = 2\n[tasks.shell]");
    let review = ["policy", "review", &second_edition, "--deny-warnings"];
    fleet.admin.call(&review).fails(1, &["too old", &old]);
    push(&fleet, &cedar, "[tasks.shell]").fails(125, &["too old", &old]);

    let node = fleet.add_node("new", &[]);
    push(&fleet, &cedar, "[tasks.shell]").fails(0, &["too old", &old]);
    let (layout, _) = image(&fleet.files, "one");
    assert_eq!(which(admin, &["--image", &layout])["node"], node.name);
    admin
        .call(&["run", "--on=age=old", "--image", &layout, "true"])
        .fails(125, &["the feature `image`"]);
}
