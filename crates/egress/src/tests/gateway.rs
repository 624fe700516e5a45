//! The package gateway, asked directly. The end-to-end tests use the real tools.

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::rig::{Http, Options, Rig, TOKEN, assert_has};
use super::server::{Server, redirect, text};

pub(super) async fn gateway(registry: &str, policies: &str, server: &Server) -> (Rig, Http) {
    let url = format!("https://registry.test:{}/mirror", server.port);
    let settings = format!("[registries.{registry}]\nurl = '{url}'\nsecret = 'TOKEN'");
    let rig = Rig::with(
        policies,
        Options {
            settings,
            ..Default::default()
        },
    );
    rig.resolve("registry.test", &["10.0.0.1"]);
    let http = rig.https("registry.test", server.port).await;
    (rig, http)
}

pub(super) fn install(condition: &str) -> String {
    format!(r#"permit (principal, action == Action::"install", resource) when {{ {condition} }};"#)
}

pub(super) fn paths(server: &Server) -> Vec<String> {
    server
        .requests()
        .iter()
        .map(|request| request.split(' ').nth(1).unwrap().into())
        .collect()
}

#[tokio::test]
async fn pypi_shows_and_serves_only_permitted_files() {
    let files = [
        "My_Lib-1.0-py3-none-any.whl",
        "my_lib-2.0-py3-none-any.whl",
        "my-lib-1.0.tar.gz",
        "evil-1.0-py3-none-any.whl",
    ];
    let link = |file| {
        format!("<A data-requires-python='>=3,&lt;4' href=\"../../files/{file}#sha256=ab\">x</a>")
    };
    let entry = |file| json!({"url": format!("/files/{file}"), "hashes": {"sha256": "ab"}, "requires-python": ">=3,<4", "yanked": false});
    for listing in [
        files.map(link).concat(),
        json!({"files": files.map(entry)}).to_string(),
    ] {
        let server = Server::http(move |request| match request.uri().path() {
            "/mirror/my-lib/" => text(listing.clone()),
            path => text(path.to_owned()),
        });
        let server = server.await;
        let policies = install(
            r#"resource == Package::"pypi/my-lib" && context.binary && context.version like "1.*""#,
        );
        let (rig, mut http) = gateway("pypi", &policies, &server).await;
        let page = http
            .send("GET", "/mirror/My.Lib/?leak=1", &[("x-leak", "1")])
            .await
            .body;
        let href = format!("/mirror/my-lib/{}", files[0]);
        assert_has(
            &page,
            &format!("<a href=\"{href}#sha256=ab\" data-requires-python=\"&gt;=3,&lt;4\">"),
        );
        assert_eq!(page.matches("<a ").count(), 1);
        assert_eq!(http.get(&href).await.body, format!("/files/{}", files[0]));
        // A lock file has the upstream's own path.
        assert_eq!(http.get(&format!("/files/{}", files[1])).await.status, 403);
        let locked = format!("/files/{}", files[0]);
        assert_eq!(http.get(&locked).await.body, locked);
        for file in &files[1..] {
            assert_eq!(
                http.get(&format!("/mirror/my-lib/{file}")).await.status,
                403,
                "{file}"
            );
        }
        assert_has(
            &http.get("/mirror/secret-data/").await.body,
            "pypi/secret-data",
        );
        assert_eq!(http.get("/mirror/").await.status, 403);
        assert_eq!(http.get("/admin").await.status, 403);
        assert_eq!(http.send("POST", "/mirror/my-lib/", &[]).await.status, 403);
        assert_eq!(paths(&server), ["/mirror/my-lib/", &locked, &locked]);
        assert!(!server.requests().concat().contains("leak"));
        assert!(!rig.setup.env.contains_key("TOKEN"));
    }
}

fn tarball(file: &str, content: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Default::default()));
    let mut header = tar::Header::new_ustar();
    header.set_size(content.len() as u64);
    archive
        .append_data(&mut header, file, content.as_bytes())
        .unwrap();
    archive.into_inner().unwrap().finish().unwrap()
}

#[tokio::test]
async fn npm_packages_with_scripts_are_not_binary_whatever_their_listing_says() {
    let script = r#"{"scripts": {"postinstall": "x"}}"#;
    let server = Server::http(move |request| match request.uri().path() {
        "/t/1" => text(tarball("package/test/fixture/package.json", script)),
        "/t/3" => text(tarball("package/package.json", script)),
        "/t/4" => text(tarball("package/binding.gyp", "")),
        "/t/5" => text(tarball("package/node_modules/@a/b/package.json", script)),
        _ => {
            let version = |n: u8| {
                (
                    format!("{n}.0.0"),
                    json!({"hasInstallScript": n == 2, "dist": {"tarball": format!("/t/{n}")}}),
                )
            };
            text(json!({"dist-tags": {"latest": "2.0.0"}, "versions": Value::from_iter((1..=5).map(version))}).to_string())
        }
    });
    let server = server.await;
    let (_rig, mut http) = gateway("npm", &install("context.binary"), &server).await;
    let (_rig, mut any) = gateway("npm", &install(r#"resource in Registry::"npm""#), &server).await;
    for (major, status) in [(1, 200), (2, 403), (3, 403), (4, 403), (5, 403)] {
        let path = format!("/mirror/@acme/lib/-/lib-{major}.0.0.tgz");
        assert_eq!(http.get(&path).await.status, status, "{path}");
        assert_eq!(any.get(&path).await.status, 200, "{path}");
    }
    let listing: Value = serde_json::from_str(&http.get("/mirror/@acme%2flib").await.body).unwrap();
    assert_eq!(
        (&listing["versions"]["2.0.0"], &listing["dist-tags"]),
        (&Value::Null, &json!({"latest": "5.0.0"}))
    );
    assert_has(
        listing["versions"]["1.0.0"]["dist"]["tarball"]
            .as_str()
            .unwrap(),
        "/mirror/@acme/lib/-/lib-1.0.0.tgz",
    );
    assert_eq!(http.get("/mirror/-/v1/search?text=leak").await.status, 403);
    assert_has(
        &server.requests()[0],
        &format!("authorization: Bearer {TOKEN}"),
    );
}

#[tokio::test]
async fn a_registry_leads_neither_its_credential_nor_the_gateway_elsewhere() {
    let files = Server::mirror().await;
    let port = files.port;
    let server = Server::http(move |request| match request.uri().path() {
        "/mirror/a/" => {
            text("<a href=/1/a-1.zip></a><a href=/2/a-2.zip></a><a href=/3/a-3.zip></a>")
        }
        "/1/a-1.zip" => redirect(&format!("https://api.test:{port}/")),
        "/2/a-2.zip" => redirect(&format!("https://other.test:{port}/")),
        _ => text(format!("you sent {TOKEN}")),
    });
    let (rig, mut http) = gateway(
        "pypi",
        &install(r#"resource in Registry::"pypi""#),
        &server.await,
    )
    .await;
    rig.resolve("other.test", &["10.0.0.2"]);
    assert_eq!(http.get("/mirror/a/a-1.zip").await.status, 200);
    assert!(!files.requests().concat().contains("authorization"));
    assert_has(&http.get("/mirror/a/a-2.zip").await.body, "reachPrivate");
    assert_eq!(files.connections(), 1);
    assert_has(&http.get("/mirror/a/a-3.zip").await.body, "you sent ****");
}

#[tokio::test]
async fn a_forbid_on_the_registrys_host_wins() {
    let server = Server::mirror().await;
    for action in ["connect", "reachPrivate"] {
        let forbid =
            format!(r#"@id("closed") forbid (principal, action == Action::"{action}", resource);"#);
        let url = format!("http://10.0.0.1:{}", server.port);
        let options = Options {
            settings: format!("[registries.npm]\nurl = '{url}'"),
            ..Default::default()
        };
        let rig = Rig::with(
            &(install(r#"resource in Registry::"npm""#) + &forbid),
            options,
        );
        assert_has(&rig.get(&format!("{url}/lib")).await.body, "closed");
    }
    assert_eq!(server.connections(), 0);
}

#[tokio::test]
async fn cargo_sees_only_permitted_versions() {
    let line = |version: &str| {
        json!({"name": "My_crate", "vers": version, "cksum": "ab"}).to_string() + "\n"
    };
    let server = Server::http(move |request| match request.uri().path() {
        "/mirror/config.json" => text(
            json!({"dl": format!("https://{}/dl", request.uri().authority().unwrap())}).to_string(),
        ),
        "/mirror/my/_c/my_crate" => text(line("1.0.0") + &line("2.0.0")),
        path => text(path.to_owned()),
    });
    let policies =
        install(r#"resource == Package::"cargo/my-crate" && context.version == "1.0.0""#);
    let (rig, mut http) = gateway("cargo", &policies, &server.await).await;
    assert_eq!(
        http.get("/mirror/-/crates/My_crate/1.0.0").await.body,
        "/dl/My_crate/1.0.0/download"
    );
    assert_eq!(http.get("/mirror/my/_c/my_crate").await.body, line("1.0.0"));
    assert!(rig.denied().is_empty());
    assert_eq!(
        http.get("/mirror/-/crates/My_crate/2.0.0").await.status,
        403
    );
    assert_has(&http.get("/mirror/3/b/bad").await.body, "cargo/bad");
}

#[tokio::test]
async fn a_registry_gets_its_secrets_new_value_and_then_none() {
    let server = Server::http(|_| text("{}")).await;
    let (rig, mut http) = gateway("npm", &install("true"), &server).await;
    http.get("/mirror/first").await;
    rig.secrets.renew("TOKEN", "a-later-value").unwrap();
    http.get("/mirror/second").await;
    rig.secrets.end("TOKEN");
    let mut http = rig.https("registry.test", server.port).await;
    assert_has(&http.get("/mirror/third").await.body, "which is not set");
    let requests = server.requests();
    assert_eq!(requests.len(), 2);
    assert_has(&requests[0], TOKEN);
    assert_has(&requests[1], "Bearer a-later-value");
}
