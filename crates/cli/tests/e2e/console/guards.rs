//! Hostile text, injected script, and requests that another site makes.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use serde_json::json;

use super::browser::Browser;
use crate::fleet::rig::{Fleet, policy_folder};
use crate::harness::Finish;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
fn markup_and_terminal_sequences_stay_text() {
    let fleet = Fleet::start(&[]);
    let admin = &fleet.admin;
    let token = admin.invite(&["--label", &format!("zone={MARKUP}")]);
    let _node = fleet.start_node("node", &["--join", &token]);
    let cedar = format!(
        r#"@id("no-other") @advice("advice {MARKUP}") forbid (principal, action == Action::"run", resource == Task::"other");"#
    );
    let folder = policy_folder(&fleet.files, "policies", &cedar);
    admin
        .call(&["policy", "push", &folder, "--message", MARKUP])
        .ok();

    // A colour, and a character that would show the rest backwards.
    let (sent, shown) = (
        format!("{MARKUP}\u{1b}[31m\u{202e}"),
        format!(r"{MARKUP}\u{{1b}}[31m\u{{202e}}"),
    );
    let request = json!({"argv": ["bash", "-c", r#"echo "printed $0"; : >"/output/$1""#, sent, MARKUP], "files": {"outputs": true}});
    let (_, ran) = admin.post("/v1/runs", &["Idempotency-Key: keeps-the-output"], &request);
    let denied = admin.result(&["--task", "other"], "true");
    admin
        .bash(&["--task", &format!("task {MARKUP}")], "true")
        .finish()
        .fails(125, &[]);

    let browser = Browser::signed_in(admin);
    let run = |result: &serde_json::Value| format!("runs/{}", result["id"].as_str().unwrap());
    for (page, selector, text) in [
        ("fleet".into(), ".label", format!("zone={MARKUP}")),
        ("runs".into(), "td", format!("task {MARKUP}")),
        (run(&ran), ".command", shown.clone()),
        (run(&ran), ".terminal", format!("printed {shown}")),
        (run(&ran), "td code[title]", MARKUP.into()),
        (run(&denied), "td", format!("advice {MARKUP}")),
        ("audit".into(), "td", shown.clone()),
        ("policies".into(), "td", MARKUP.into()),
        ("policies/2".into(), ".line", MARKUP.into()),
        ("editor".into(), ".line", MARKUP.into()),
    ] {
        browser.visit(&page);
        browser.sees(selector, &text);
        assert_eq!(browser.texts("main img"), [""; 0], "{page}");
        assert!(
            !browser.texts("main")[0].contains(['\u{1b}', '\u{202e}']),
            "{page}"
        );
    }
    browser.visit(&run(&denied));
    browser.press("no-other");
    browser.sees(".line.marked", "forbid");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn the_browser_refuses_injected_script_and_the_api_forged_requests() {
    let fleet = Fleet::start(&[]);
    let node = fleet.add_node("node", &[]);
    let (address, token) = (fleet.address.clone(), fleet.admin.token.clone());
    let proxy = serve(move |head, browser| forward(&address, &token, &head, browser));
    let other_site = serve(|_, mut browser| {
        browser
            .get_mut()
            .write_all(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>Another site")
    });
    let drain = format!(
        "fetch('{proxy}/v1/nodes/{}/drain', {{method: 'POST', mode: 'no-cors'}})",
        node.name
    );
    let injections = format!(
        "const works = async (attempt) => {{ try {{ await attempt(); return true }} catch {{ return false }} }};
         const style = Object.assign(document.createElement('style'), {{textContent: 'body {{ order: 7 }}'}});
         document.head.append(style);
         return Promise.all([
           works(() => document.createElement('p').innerHTML = '<b>'),
           works(() => document.createElement('script').text = '1'),
           works(() => fetch('{other_site}', {{mode: 'no-cors'}})),
           getComputedStyle(document.body).order == 7,
         ])"
    );
    let browser = Browser::start();

    browser.open(&other_site);
    assert_eq!(browser.script(&injections), json!([true, true, true, true]));
    browser.script(&format!("await {drain}"));
    fleet.admin.await_event("caller_refused", "another origin");
    assert_eq!(fleet.admin.node(&node.name)["state"], "ready");
    browser.script(&format!(
        "await new Promise(onload => document.body.append(
           Object.assign(document.createElement('iframe'), {{src: '{proxy}/console/', onload}})))"
    ));
    assert!(
        browser
            .errors()
            .iter()
            .any(|error| error.contains("frame-ancestors"))
    );

    // The proxy's word is enough to be signed in, and the console's own origin may act.
    browser.open(&proxy);
    browser.sees("#caller", "admin");
    assert_eq!(
        browser.script(&injections),
        json!([false, false, false, false])
    );
    browser.script(&format!("await {drain}"));
    browser.sees(".grid tbody tr", "drained");
}

/// Answers each connection once its request's head has come, and returns the server's URL.
fn serve(
    answer: impl Fn(String, BufReader<TcpStream>) -> io::Result<()> + Clone + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut browser in listener.incoming().flatten().map(BufReader::new) {
            let answer = answer.clone();
            std::thread::spawn(move || {
                let lines = (&mut browser).lines().map_while(Result::ok);
                let head = lines
                    .take_while(|line| !line.is_empty())
                    .filter(|line| !line.starts_with("Connection:"));
                answer(head.map(|line| line + "\r\n").collect(), browser)
            });
        }
    });
    url
}

/// Adds a user's credentials to a request without a body, as a proxy that signs users in does.
fn forward(server: &str, token: &str, head: &str, browser: BufReader<TcpStream>) -> io::Result<()> {
    let (mut server, mut browser) = (TcpStream::connect(server)?, browser.into_inner());
    write!(
        server,
        "{head}Authorization: Bearer {token}\r\nConnection: close\r\n\r\n"
    )?;
    io::copy(&mut server, &mut browser)?;
    browser.shutdown(Shutdown::Both)
}
