//! A Kubernetes API server and its etcd, on loopback. Nothing runs the pods.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command};

use reqwest::blocking::Client;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use stockade_protocol::quic::crypto_provider;

use super::in_repository;
use crate::harness::{Decoys, Finish, Ran, wait_until};

pub(super) struct Cluster {
    daemons: Vec<Child>,
    url: String,
    token: String,
    client: Client,
    folder: Decoys,
}

impl Cluster {
    pub(super) fn start() -> Self {
        let _ = (*crypto_provider()).clone().install_default();
        let folder = Decoys::new();
        let (key, certificate) = (folder.path("key.pem"), folder.path("certificate.pem"));
        Command::new("openssl")
            .args([
                "req",
                "-x509",
                "-nodes",
                "-newkey",
                "rsa:2048",
                "-subj",
                "/CN=cluster",
            ])
            .args(["-addext", "subjectAltName=IP:127.0.0.1"])
            .args(["-addext", "basicConstraints=critical,CA:FALSE"])
            .args(["-keyout", &key, "-out", &certificate])
            .finish()
            .ok();
        let trusted = reqwest::Certificate::from_pem(&fs::read(&certificate).unwrap()).unwrap();
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let mut cluster = Self {
            daemons: Vec::new(),
            url: format!("https://127.0.0.1:{port}"),
            token: Command::new("openssl")
                .args(["rand", "-hex", "16"])
                .finish()
                .ok()
                .to_owned(),
            client: Client::builder()
                .no_proxy()
                .tls_certs_only([trusted])
                .build()
                .unwrap(),
            folder,
        };
        let tokens = cluster.folder.file(
            "tokens.csv",
            format!("{},tester,1,system:masters\n", cluster.token),
        );
        // To etcd, this is a socket file in the working directory.
        let store = "unix://etcd:0";
        cluster.spawn(
            "etcd",
            &[
                &format!("--listen-client-urls={store}"),
                &format!("--advertise-client-urls={store}"),
                "--listen-peer-urls=unix://peers:0",
            ],
        );
        cluster.spawn(
            "kube-apiserver",
            &[
                &format!("--etcd-servers={store}"),
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                &format!("--secure-port={port}"),
                &format!("--tls-cert-file={certificate}"),
                &format!("--tls-private-key-file={key}"),
                &format!("--token-auth-file={tokens}"),
                &format!("--service-account-key-file={key}"),
                &format!("--service-account-signing-key-file={key}"),
                "--service-account-issuer=cluster",
                "--service-cluster-ip-range=192.0.2.0/24",
                // No controller is there to make the default account.
                "--disable-admission-plugins=ServiceAccount",
                "--allow-privileged",
            ],
        );
        wait_until("the API server is ready", || cluster.is_ready());
        cluster
    }

    fn spawn(&mut self, name: &str, args: &[&str]) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.folder.path("log"));
        let daemon = self.program(name).args(args).stderr(log.unwrap()).spawn();
        self.daemons.push(daemon.unwrap());
    }

    /// The one that `cargo xtask test` installed, or else the host's. It gets none of the caller's
    /// settings, which could lead to a real cluster.
    fn program(&self, name: &str) -> Command {
        let installed = in_repository("target/kubernetes/bin").join(name);
        let mut command = Command::new(if installed.exists() {
            installed
        } else {
            name.into()
        });
        command
            .current_dir(self.folder.path(""))
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.folder.path(""));
        command
    }

    fn is_ready(&mut self) -> bool {
        for daemon in &mut self.daemons {
            let ended = daemon.try_wait().unwrap();
            assert!(
                ended.is_none(),
                "{}",
                fs::read_to_string(self.folder.path("log")).unwrap()
            );
        }
        let asked = self
            .client
            .get(format!("{}/readyz", self.url))
            .bearer_auth(&self.token);
        asked
            .send()
            .is_ok_and(|answer| answer.status().is_success())
    }

    /// Installs or upgrades the chart, as the release `stockade` in the namespace `fleet`.
    pub(super) fn install(&self, values: &Value) -> Ran {
        self.program("helm")
            .args([
                "upgrade",
                "--install",
                "--create-namespace",
                "--namespace=fleet",
                "stockade",
            ])
            .arg(in_repository("deploy/helm/stockade"))
            .args([
                "--values",
                &self.folder.file("values.json", values.to_string()),
            ])
            .args(["--kube-apiserver", &self.url, "--kube-token", &self.token])
            .args(["--kube-ca-file", &self.folder.path("certificate.pem")])
            .finish()
    }

    /// The objects of one kind in that namespace.
    pub(super) fn list(&self, group: &str, kind: &str) -> Vec<Value> {
        let path = format!("{group}/namespaces/fleet/{kind}");
        let (status, list) = self.ask(Method::GET, &path, &json!({}));
        assert!(status.is_success(), "{list}");
        list["items"].as_array().unwrap().clone()
    }

    pub(super) fn ask(&self, method: Method, path: &str, body: &Value) -> (StatusCode, Value) {
        let request = self.client.request(method, format!("{}/{path}", self.url));
        let answer = request.bearer_auth(&self.token).json(body).send().unwrap();
        (answer.status(), answer.json().unwrap())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for daemon in &mut self.daemons {
            let _ = daemon.kill();
            let _ = daemon.wait();
        }
    }
}
