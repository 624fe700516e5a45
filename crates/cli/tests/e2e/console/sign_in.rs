//! Signing in through npm's `oidc-provider`, in the console and with `stockade login`.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use reqwest::Url;
use serde_json::{Value, json};

use super::browser::Browser;
use super::site::Site;
use crate::agents::python::{repository, tool};
use crate::fleet::rig::{Daemon, http_client, own_address};
use crate::harness::{Decoys, Finish, Ran, binary, set_mode, stockade, wait_until};

const SESSION: &str = "JSON.parse(sessionStorage['stockade-session'])";

fn start_provider(files: &Decoys, replicas: &[String]) -> (Daemon, String) {
    let installed = repository("target/oidc-provider");
    let mut node = Command::new(installed.join("node"));
    node.arg(repository("tests/oidc/provider.mjs"))
        .arg(installed);
    node.args(replicas.iter().map(|it| format!("http://{it}/console/")));
    let provider = Daemon::start(node.env_clear().stdin(Stdio::piped()), files.path("log"));
    let issuer = &provider.name;
    let secret = files.file("secret", "a made-up secret: 100% +decoy\n");
    let settings = format!(
        "[corp]\nissuer = '{issuer}'\naudience = 'api'\njwks_url = '{issuer}/jwks'\n\
         name_claim = 'email'\nroles = {{ run = ['staff'], view = ['security'] }}\n\
         sign_in = {{ client_id = 'stockade', client_secret_file = '{secret}' }}\n"
    );
    let issuers = files.file("issuers.toml", settings);
    (provider, issuers)
}

/// Fills in the provider's own pages.
fn log_in(browser: &Browser, user: &str) {
    browser.fills("[name=login]", user);
    browser.types("[name=password]", "decoy");
    browser.press("Sign-in");
    browser.press("Continue");
}

/// Waits until the browser is back in the console, where scripts are not cut off by a redirect.
fn await_console(browser: &Browser, selector: &str) {
    browser.act(("css selector", selector), "click", json!({}));
}

fn renewal_status(site: &Site, refresh_token: &Value) -> u16 {
    let proof = json!({"refresh_token": refresh_token});
    site.first.admin.post("/sign-in/corp/token", &[], &proof).0
}

#[test]
fn people_sign_in_through_a_real_provider() {
    let (files, replicas) = (Decoys::new(), [own_address(), own_address()]);
    let (_provider, issuers) = start_provider(&files, &replicas);
    let site = Site::start_at(replicas, &["--issuers", &issuers], &[]);
    let browser = Browser::start();
    in_the_console(&site, &browser);
    let terminal = Terminal {
        server: site.first.admin.server.clone(),
        home: Decoys::new(),
    };
    a_login_takes_only_its_own_answer(&terminal);
    with_the_command(&site, &browser, &terminal);
}

fn in_the_console(site: &Site, browser: &Browser) {
    let (admin, console) = (
        &site.first.admin,
        format!("{}/console/", site.second.admin.server),
    );
    browser.open(&format!("{console}?code=planted&state=guess"));
    browser.sees(".problem", "not started in this tab");
    browser.visit("runs");
    browser.press("Sign in with corp");
    log_in(browser, "ann");
    await_console(browser, "#caller span");
    browser.sees("#caller", "corp:ann@corp.test");
    let address = browser.script("return location.href");
    assert_eq!(address, format!("{console}#/runs"));
    browser.press("Fleet");
    for node in &site.nodes {
        browser.sees("main", &node.name);
    }
    admin.await_event("signed_in", "through `corp`");

    let refresh_token = || browser.script(&format!("return {SESSION}.refreshToken"));
    let first = refresh_token();
    browser.script(&format!(
        "sessionStorage['stockade-token'] = 'lapsed';
         sessionStorage['stockade-session'] = JSON.stringify({{...{SESSION}, renewAt: 0}});
         const {{get}} = await import('/console/api.js');
         await Promise.all([get('caller'), get('nodes'), get('runs')])"
    ));
    let second = refresh_token();
    assert!(second.is_string() && second != first);
    let mut errors = browser.errors();
    errors.retain(|error| error.contains(&site.second.admin.server));
    assert_eq!(errors, [""; 0]);

    // The provider still knows her, and must ask who the next person is.
    browser.press("Sign out");
    browser.press("Sign in with corp");
    await_console(browser, "[name=login]");
    assert_eq!(renewal_status(site, &second), 401);
    log_in(browser, "ann");
    await_console(browser, "#caller span");

    admin.call(&["fleet", "suspend", "corp:ann@corp.test"]).ok();
    browser.visit("audit");
    browser.sees(".sign-in .problem", "has suspended");
    browser.press("Sign in with corp");
    browser.press("Continue");
    await_console(browser, ".sign-in .problem");
    browser.sees(".sign-in .problem", "has suspended");
    admin
        .call(&["fleet", "reinstate", "corp:ann@corp.test"])
        .ok();
}

/// A user's shell, which has a server and no token.
struct Terminal {
    server: String,
    home: Decoys,
}

impl Terminal {
    fn command(&self, args: &[&str]) -> Command {
        let mut command = stockade();
        command.args(args).env("STOCKADE_SERVER", &self.server);
        command.env("XDG_STATE_HOME", self.home.path("state"));
        command
    }

    fn call(&self, args: &[&str]) -> Ran {
        self.command(args).finish()
    }

    /// A login that waits, and the address that it has printed.
    fn begin_login(&self) -> (Child, Url) {
        let mut login = self.command(&["login", "--no-browser"]);
        login.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut login = login.stderr(Stdio::piped()).spawn().unwrap();
        let messages = BufReader::with_capacity(1, login.stderr.as_mut().unwrap());
        let url = messages.lines().nth(1).unwrap().unwrap();
        (login, url.parse().expect(&url))
    }

    fn file(&self) -> PathBuf {
        let mut files = fs::read_dir(self.home.path("state/stockade/logins")).unwrap();
        files.next().unwrap().unwrap().path()
    }

    fn login(&self) -> Value {
        serde_json::from_slice(&fs::read(self.file()).unwrap()).unwrap()
    }

    /// Makes the kept token useless and due, and returns the refresh token.
    fn lapse(&self) -> Value {
        let mut login = self.login();
        login["token"] = json!("lapsed");
        for time in ["renew_at", "expires"] {
            login[time] = json!("2020-01-01T00:00:00Z");
        }
        fs::write(self.file(), login.to_string()).unwrap();
        login["refresh_token"].take()
    }
}

fn a_login_takes_only_its_own_answer(terminal: &Terminal) {
    terminal.call(&["whoami"]).fails(125, &["stockade login"]);
    for (answer, message) in [
        ("error=access_denied", "refused: access_denied"),
        ("code=guess&iss=https://other.invalid", "not from `corp`"),
    ] {
        let (mut login, url) = terminal.begin_login();
        let query: HashMap<_, _> = url.query_pairs().collect();
        let (back, state) = (&query["redirect_uri"], &query["state"]);
        let forged = http_client().get(format!("{back}?code=planted&state=guess"));
        assert_eq!(forged.send().unwrap().status(), 400);
        writeln!(
            login.stdin.as_mut().unwrap(),
            "{back}?state={state}&{answer}"
        )
        .unwrap();
        Ran::from(login.wait_with_output().unwrap()).fails(125, &[message]);
    }
}

fn with_the_command(site: &Site, browser: &Browser, terminal: &Terminal) {
    let (login, url) = terminal.begin_login();
    browser.open(url.as_str());
    browser.press("Continue");
    let ran = Ran::from(login.wait_with_output().unwrap());
    assert!(ran.ok().ends_with("as corp:ann@corp.test"));
    let shown = "corp:ann@corp.test\nroles: run, view\ngroups: corp:security, corp:staff";
    assert_eq!(terminal.call(&["whoami"]).ok(), shown);
    assert_eq!(terminal.call(&["run", "--", "echo", "hi"]).ok(), "hi");
    let file = terminal.file();
    for private in [&*file, file.parent().unwrap()] {
        assert_eq!(fs::metadata(private).unwrap().mode() & 0o077, 0);
    }
    let mut elsewhere = terminal.command(&["whoami"]);
    elsewhere.env("STOCKADE_SERVER", &site.second.admin.server);
    elsewhere.finish().fails(125, &["STOCKADE_TOKEN is not"]);

    // A task on this host that may read all around it does not see it, whatever its mode.
    for path in file.ancestors().take(4) {
        set_mode(path, 0o755);
    }
    terminal.home.file("state/stockade/note", "readable");
    let script = format!(
        "cd {}; cat note logins/*",
        terminal.home.path("state/stockade")
    );
    let read = [
        "run",
        "--read",
        &terminal.home.path(""),
        "--",
        "sh",
        "-c",
        &script,
    ];
    let local = terminal
        .command(&read)
        .env_remove("STOCKADE_SERVER")
        .finish();
    assert_eq!(local.stdout, "readable", "{local:?}");

    // If two of these used the same refresh token, the provider would end the session.
    let spent = terminal.lapse();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(terminal.call(&["whoami"]).ok(), shown));
        }
    });
    assert_ne!(terminal.lapse(), spent);
    let mut python = Command::new(tool("python"));
    python.args([
        "-Bc",
        "import stockade; print(stockade.run('echo sdk').stdout)",
    ]);
    python.env_clear().env("PATH", binary().parent().unwrap());
    python.env("PYTHONPATH", repository("sdk/python/src"));
    python.env("XDG_STATE_HOME", terminal.home.path("state"));
    python.env("STOCKADE_SERVER", &terminal.server);
    assert_eq!(python.finish().ok(), "sdk");
    wait_until("both runs are hers", || {
        let hers = ["--kind", "run_started", "--caller", "corp:ann@corp.test"];
        site.first.admin.audit(&hers).len() == 2
    });

    let (kept, last) = (fs::read(&file).unwrap(), terminal.login());
    assert!(terminal.call(&["logout"]).ok().starts_with("signed out"));
    assert!(!file.exists());
    assert_eq!(renewal_status(site, &last["refresh_token"]), 401);
    fs::write(&file, kept).unwrap();
    terminal.lapse();
    let copy = terminal.call(&["whoami"]);
    copy.fails(125, &["`corp` refused", "stockade login"]);
}
