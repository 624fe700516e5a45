//! What a task's network allows, refuses and reports.

use serde_json::json;

use super::world::{TOKEN, World, assert_has};
use crate::harness::{Finish, run};

#[test]
fn without_a_permit_there_is_no_network_and_the_result_says_what_was_wanted() {
    let world = World::start();
    let script = format!(
        "env | grep -i proxy; curl -s http://127.0.0.1:{}/hello; echo $?; curl -s $API; echo $?",
        world.http
    );
    let result = world.run("", &["--json"], &script).json();
    assert_eq!(result["stdout"], "7\n6\n");
    assert_eq!(
        (
            &result["denials"][0]["action"],
            &result["denials"][0]["resource"]
        ),
        (&json!("connect"), &json!("api.test"))
    );
    assert_eq!(world.requests(), "");
}

#[test]
fn allow_host_opens_one_port_of_the_host() {
    let world = World::start();
    let script = format!(
        "curl -sS http://127.0.0.1:{}/hello && curl -sS https://localhost:{}/hello",
        world.http, world.https
    );
    let one = world
        .command(
            &["--allow-host", &format!("127.0.0.1:{}", world.http)],
            &script,
        )
        .finish();
    assert_eq!((one.code, one.stdout.as_str()), (7, "hello\n"));
    let every_port = r#"permit (principal, action in [Action::"connect", Action::"reachPrivate"], resource)
                        when { resource in [Host::"127.0.0.1", Host::"localhost"] };"#;
    let all = world.run(every_port, &[], &script);
    assert_eq!(all.ok(), "hello\nhello");
    run(&["--allow-host", "https://example.com"], "true").fails(125, &["is a URL", "hint"]);
}

#[test]
fn a_forbid_beats_the_flag_and_gives_its_advice() {
    let world = World::start();
    let forbid = r#"@id("closed") @advice("Use the mirror.") forbid (principal, action == Action::"connect", resource);"#;
    let result = world
        .run(
            forbid,
            &["--json", "--allow-host", "api.test"],
            "curl -s $API",
        )
        .json();
    assert_eq!(result["denials"][0]["policies"], json!(["closed"]));
    assert_eq!(result["denials"][0]["advice"], "Use the mirror.");
}

#[test]
fn an_approved_address_is_reached_without_the_proxy_variables() {
    // The proxy's own 403 shows that it was reached. The address itself is never dialled.
    let world = World::start();
    let cedar = r#"permit (principal, action == Action::"request", resource == Host::"192.0.2.7")
                   when { context.port == 8080 && context.path == "/only" };"#;
    let get = |address| {
        world.run(
            cedar,
            &[],
            &format!("curl -sS --noproxy '*' http://{address}:8080/other"),
        )
    };
    assert_has(get("192.0.2.7").ok(), "is denied");
    get("192.0.2.8").fails(7, &[]);
}

#[test]
fn a_redirect_reaches_no_private_decoy() {
    let (world, decoy) = (World::start(), World::start());
    let any_host = r#"permit (principal, action == Action::"connect", resource);"#;
    let script = format!(
        "curl -sSL \"$API/redirect?http://other.test:{}/hello\"",
        decoy.http
    );
    assert_has(
        world
            .run(&(world.permit("connect", "true") + any_host), &[], &script)
            .ok(),
        "reachPrivate",
    );
    assert_eq!(decoy.requests(), "");
    let private = r#"permit (principal, action == Action::"reachPrivate", resource);"#;
    assert_eq!(
        world
            .run(&format!("{any_host}{private}"), &[], &script)
            .ok(),
        "hello"
    );
}

#[test]
fn the_tasks_own_servers_keep_working() {
    let world = World::start();
    let script = format!(
        r#"curl -sS --noproxy '*' $API/hello
        serve() {{ /usr/bin/python3 -m http.server -b $1 $2 >/dev/null 2>&1 & }}
        get() {{ until curl -sf http://$1/file; do sleep 0.05; done; }}
        echo own > file; serve 0.0.0.0 80; serve 127.0.0.1 {0}
        get localhost; get 0.0.0.0; get 127.0.0.1:{0}; curl -sS --noproxy '*' $API/hello"#,
        world.https
    );
    assert_eq!(
        world
            .run(&world.permit("connect", "true"), &[], &script)
            .ok(),
        "hello\nown\nown\nown\nhello"
    );
}

#[test]
fn a_port_that_the_task_has_taken_is_reported_and_the_proxy_still_leads_there() {
    let world = World::start();
    let script = format!(
        r#"/usr/bin/python3 -c 'import os, socket
own = socket.create_server(("0.0.0.0", {}))
socket.gethostbyname("api.test")
os.system("curl -sS $API/hello")'"#,
        world.https
    );
    let ran = world.run(&world.permit("connect", "true"), &[], &script);
    assert_eq!(ran.ok(), "hello");
    ran.fails(
        0,
        &[
            "cannot listen for it on port",
            "Bind the task's own server to 127.0.0.1",
        ],
    );
}

#[test]
fn the_secret_is_nowhere_in_the_tasks_environment_files_or_output() {
    let world = World::start();
    // Reversed, so that the redaction of a task's output cannot hide what the task got.
    let script = r#"curl -sSi -H "Authorization: Bearer $TOKEN" $API/echo > echoed
        { env; cat /proc/[0-9]*/{environ,cmdline} echoed /etc/stockade/ca.pem
          find /workspace /tmp /home /output -type f -exec cat {} +; } 2>/dev/null | tr -cd '[:print:]\n' | rev"#;
    let ran = world.run(&world.permit_token(), &[], script);
    let seen: String = ran.ok().chars().rev().collect();
    assert_eq!(world.requests(), format!("GET /echo Bearer {TOKEN}\n"));
    assert_has(&seen, "TOKEN=stockade-placeholder-");
    assert_has(&seen, "x-echo: Bearer ****");
    assert!(!seen.contains(TOKEN) && !format!("{ran:?}").contains(TOKEN));
    assert_eq!(
        world
            .run(&world.permit("connect", "true"), &[], "echo ${TOKEN-unset}")
            .ok(),
        "unset"
    );
}

#[test]
fn the_network_limit_ends_the_task() {
    let world = World::start();
    for action in ["connect", "request"] {
        let download = |limit, then| {
            world.run(
                &world.permit(action, "true"),
                &["--json", "--network", limit],
                &format!("curl -s $API/big | wc -c; {then}"),
            )
        };
        assert_eq!(download("5MiB", "").json()["stdout"], "4194304\n");
        let ran = download("1MiB", "sleep 600");
        assert_eq!(
            (ran.code, &ran.json()["status"], &ran.json()["limits_hit"]),
            (137, &json!("limit"), &json!(["network"]))
        );
        assert_has(ran.json()["message"].as_str().unwrap(), "--network");
    }
}

#[test]
fn a_bad_setting_of_the_host_refuses_the_run() {
    let world = World::start();
    let policies = world.policies(&world.permit_token(), "");
    for (variable, value, message) in [
        (
            "STOCKADE_EXTRA_CA_CERTS",
            "/no/such/file",
            "STOCKADE_EXTRA_CA_CERTS is not valid",
        ),
        (
            "HTTPS_PROXY",
            "socks5://user:hidden@127.0.0.1:9",
            "not an http:// URL",
        ),
        (
            "STOCKADE_SECRET_TOKEN",
            "hidden\nline",
            "the secret TOKEN is not valid",
        ),
    ] {
        let ran = world
            .command(&["--policies", &policies], "true")
            .env(variable, value)
            .finish();
        ran.fails(125, &[message, "hint"]);
        assert!(!ran.stderr.contains("hidden"));
    }
}
