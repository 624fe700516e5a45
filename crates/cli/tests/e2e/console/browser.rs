//! Drives Chromium through ChromeDriver, with the clicks and keys of a user.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::fleet::rig::{Caller, http_client};
use crate::harness::{Decoys, is_root, wait_until};

/// WebDriver's name for an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1400,1000",
    // It reaches only the test's own servers.
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
];

pub(super) struct Browser {
    driver: Child,
    client: Client,
    session: String,
    home: Decoys,
}

fn start_driver(home: &Decoys) -> Option<(Child, String)> {
    let mut driver = Command::new("chromedriver");
    driver
        .arg("--port=0")
        .env("HOME", home.path(""))
        .env("TMPDIR", home.path(""));
    let mut driver = driver.stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(driver.stdout.as_mut().unwrap())
        .lines()
        .find_map(|line| {
            let (_, port) = line.as_ref().unwrap().split_once("successfully on port ")?;
            Some(port.trim_end_matches('.').to_owned())
        });
    match port {
        Some(port) => Some((driver, port)),
        None => {
            driver.wait().unwrap();
            None
        }
    }
}

impl Browser {
    pub(super) fn start() -> Self {
        let home = Decoys::new();
        // It takes a free port of IPv6, and gives up if the same port of IPv4 is in use.
        let (driver, port) = (0..10).find_map(|_| start_driver(&home)).unwrap();
        let mut browser = Self {
            driver,
            client: http_client(),
            session: format!("http://127.0.0.1:{port}/session"),
            home,
        };
        let mut flags = FLAGS.map(String::from).to_vec();
        flags.push(format!("--user-data-dir={}", browser.home.path("profile")));
        flags.extend(is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser
            .send("", json!({"capabilities": {"alwaysMatch": wanted}}))
            .unwrap();
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    pub(super) fn signed_in(caller: &Caller) -> Self {
        let browser = Self::start();
        browser.open(&caller.server);
        browser.sign_in(&caller.token);
        browser.sees("header", "Sign out");
        browser
    }

    pub(super) fn sign_in(&self, token: &str) {
        self.types("[name=token]", token);
        self.press("Sign in");
    }

    pub(super) fn open(&self, url: &str) {
        self.send("/url", json!({"url": url})).unwrap();
    }

    /// Goes to another page of the console.
    pub(super) fn visit(&self, page: &str) {
        self.script(&format!("location.hash = {}", json!(format!("#/{page}"))));
    }

    /// Runs the body of a function in the page, and waits for what it returns.
    #[track_caller]
    pub(super) fn script(&self, body: &str) -> Value {
        self.send("/execute/sync", json!({"script": body, "args": []}))
            .unwrap()
    }

    /// The text of each element that matches.
    pub(super) fn texts(&self, selector: &str) -> Vec<String> {
        let script = format!(
            "return Array.from(document.querySelectorAll({}), e => e.innerText)",
            json!(selector)
        );
        serde_json::from_value(self.script(&script)).unwrap()
    }

    /// Waits until an element that matches shows this text.
    #[track_caller]
    pub(super) fn sees(&self, selector: &str, text: &str) {
        wait_until(&format!("{selector} shows {text:?}"), || {
            self.texts(selector)
                .iter()
                .any(|shown| shown.contains(text))
        });
    }

    /// Waits until no element that matches shows this text.
    #[track_caller]
    pub(super) fn lacks(&self, selector: &str, text: &str) {
        wait_until(&format!("{selector} does not show {text:?}"), || {
            let texts = self.texts(selector);
            !texts.iter().any(|shown| shown.contains(text))
        });
    }

    /// Clicks the first element that matches.
    #[track_caller]
    pub(super) fn clicks(&self, selector: &str) {
        self.act(("css selector", selector), "click", json!({}));
    }

    /// Replaces the text of a field.
    #[track_caller]
    pub(super) fn fills(&self, selector: &str, text: &str) {
        self.act(("css selector", selector), "clear", json!({}));
        self.types(selector, text);
    }

    /// Clicks the link, button or option that has this text, once there is one that is enabled.
    #[track_caller]
    pub(super) fn press(&self, text: &str) {
        let path =
            format!("//*[self::a or self::button or self::option][.='{text}'][not(@disabled)]");
        self.act(("xpath", &path), "click", json!({}));
    }

    /// Adds text at the end of a field.
    #[track_caller]
    pub(super) fn types(&self, selector: &str, text: &str) {
        self.act(("css selector", selector), "value", json!({"text": text}));
    }

    /// Presses a button, and then the main one of the dialog that it opens.
    #[track_caller]
    pub(super) fn confirms(&self, text: &str) {
        self.press(text);
        self.clicks("dialog .primary");
    }

    /// Fills in one of a list's filters, and sends them.
    #[track_caller]
    pub(super) fn searches(&self, name: &str, text: &str) {
        self.fills(&format!("[name={name}]"), text);
        self.press("Search");
    }

    /// Answers yes to the page's question.
    pub(super) fn confirm(&self) {
        self.send("/alert/accept", json!({})).unwrap();
    }

    /// The exceptions, failed requests and breaches of the page's policy since the last call.
    pub(super) fn errors(&self) -> Vec<String> {
        let log = self.send("/se/log", json!({"type": "browser"})).unwrap();
        log.as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["message"].to_string())
            // A run's page asks for this while the run may be starting, or have just ended.
            .filter(|error| !(error.contains("/live?") && error.contains("status of 409")))
            .collect()
    }

    /// Tries until it works: a live page may replace the element at any moment.
    #[track_caller]
    pub(super) fn act(&self, (using, value): (&str, &str), action: &str, body: Value) {
        wait_until(&format!("{value} takes a {action}"), || {
            self.send("/element", json!({"using": using, "value": value}))
                .and_then(|found| {
                    let element = found[ELEMENT].as_str().unwrap();
                    self.send(&format!("/element/{element}/{action}"), body.clone())
                })
                .is_ok()
        });
    }

    pub(super) fn send(&self, path: &str, body: Value) -> Result<Value, Value> {
        let answer = self
            .client
            .post(format!("{}{path}", self.session))
            .timeout(Duration::from_secs(120))
            .json(&body)
            .send()
            .unwrap();
        let succeeded = answer.status().is_success();
        let mut value = answer.json::<Value>().unwrap()["value"].take();
        if succeeded {
            Ok(value)
        } else {
            Err(value["message"].take())
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let page = json!({"script": "return document.body.innerText", "args": []});
            eprintln!("--- the page\n{:?}", self.send("/execute/sync", page));
        }
        let _ = self.client.delete(&self.session).send();
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
