//! "Nothing younger than a week", in each gateway. Version 1 is old, 2 is new, and 3 has no date.

use http::header::{ACCEPT, LAST_MODIFIED};
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::gateway::{install, paths};
use super::rig::{Http, Options, Rig, assert_has};
use super::server::{Server, text};

const A_WEEK_OLD: &str = r#"context.age >= duration("7d") && context.version like "<4""#;

fn date(version: u8) -> Option<Timestamp> {
    match version {
        1 => "2020-01-01T00:00:00Z".parse().ok(),
        2 => Some(Timestamp::now()),
        _ => None,
    }
}

async fn gateway(registry: &str, server: &Server) -> (Rig, Http) {
    let url = format!("https://registry.test:{}/m", server.port);
    let options = Options {
        settings: format!("edition = 2\n[registries.{registry}]\nurl = '{url}'"),
        ..Default::default()
    };
    let rig = Rig::with(&install(A_WEEK_OLD), options);
    let http = rig.https("registry.test", server.port).await;
    (rig, http)
}

/// Checks that of the three versions, only the first can be fetched. `N` stands for each.
async fn serves_only_the_old(rig: &Rig, http: &mut Http, file: &str) {
    let mut statuses = Vec::new();
    for version in ["1", "2", "3"] {
        statuses.push(http.get(&file.replace('N', version)).await.status);
    }
    assert_eq!(statuses, [200, 403, 403]);
    let denials = rig.egress.denials();
    assert_has(&denials[0].reason, "less than a day old");
    assert_has(&denials[1].reason, "its age is not known");
}

/// The same, and that the listing has only the first.
async fn offers_only_the_old(registry: &str, server: &Server, listing: &str, file: &str) {
    // A lock file leads straight to the files.
    let (rig, mut http) = gateway(registry, server).await;
    serves_only_the_old(&rig, &mut http, file).await;
    let listing = http.get(listing).await.body;
    let listed = ["1.0.0", "2.0.0", "3.0.0"].map(|version| listing.contains(version));
    assert_eq!(listed, [true, false, false], "{listing}");
}

#[tokio::test]
async fn pypi_dates_each_file() {
    let file = |n| json!({"url": format!("/f/a-{n}.0.0.tar.gz"), "upload-time": date(n)});
    let page = json!({"files": ([1, 2, 3].map(file))}).to_string();
    let server = Server::http(move |_| text(page.clone())).await;
    offers_only_the_old("pypi", &server, "/m/a/", "/m/a/a-N.0.0.tar.gz").await;
}

#[tokio::test]
async fn npm_has_its_dates_at_the_end_of_the_full_listing() {
    let each = |value: fn(u8) -> Value| {
        Value::from_iter([1, 2, 3].map(|n| (format!("{n}.0.0"), value(n))))
    };
    let versions = each(|n| json!({"dist": {"tarball": format!("/t/{n}")}}));
    let times = each(|n| json!(date(n)));
    let server = Server::http(move |request| {
        let is_full = request.headers()[ACCEPT] == "application/json";
        let times = if is_full { times.clone() } else { json!({}) };
        text(format!(r#"{{"versions": {versions}, "time": {times}}}"#))
    });
    offers_only_the_old("npm", &server.await, "/m/a", "/m/a/-/a-N.0.0.tgz").await;
}

#[tokio::test]
async fn cargo_has_a_date_in_each_line_of_its_index() {
    let line =
        |n| json!({"name": "a", "vers": format!("{n}.0.0"), "cksum": "", "pubtime": date(n)});
    let index = [1, 2, 3].map(|n| format!("{}\n", line(n))).concat();
    let server = Server::http(move |request| match request.uri().path() {
        "/m/config.json" => {
            let authority = request.uri().authority().unwrap();
            text(json!({"dl": format!("https://{authority}/dl")}).to_string())
        }
        _ => text(index.clone()),
    });
    offers_only_the_old("cargo", &server.await, "/m/1/a", "/m/-/crates/a/N.0.0").await;
}

#[tokio::test]
async fn go_is_asked_for_the_date_of_each_version_that_could_be_permitted() {
    let server = Server::http(|request| match request.uri().path().rsplit_once("/v") {
        Some((_, file)) if file.ends_with(".info") => {
            let n = file[..1].parse().unwrap();
            let time = date(n).map_or("0001-01-01T00:00:00Z".into(), |time| time.to_string());
            text(json!({"Version": format!("v{n}.0.0"), "Time": time}).to_string())
        }
        _ => text("v1.0.0\nv2.0.0\nv3.0.0\nv4.0.0\n"),
    });
    let server = server.await;
    offers_only_the_old(
        "go",
        &server,
        "/m/a.test/@v/list",
        "/m/a.test/@v/vN.0.0.zip",
    )
    .await;
    let (rig, mut http) = gateway("go", &server).await;
    for (version, status) in [("v1", 200), ("v2", 404), ("v4", 404)] {
        let info = http.get(&format!("/m/a.test/@v/{version}.0.0.info")).await;
        assert_eq!(info.status, status);
    }
    assert_eq!(rig.denied().len(), 2);
    assert!(!paths(&server).concat().contains("v4"));
}

#[tokio::test]
async fn apt_goes_by_the_date_of_the_file() {
    let entry = |n| format!("Package: a\nVersion: {n}.0.0\nFilename: pool/a_{n}_all.deb\n\n");
    let index = [1, 2, 3].map(entry).concat();
    let sum = hex::encode(digest(&SHA256, index.as_bytes()));
    let release = format!("SHA256:\n {sum} {} main/binary-all/Packages\n", index.len());
    let server = Server::http(move |request| {
        let path = request.uri().path();
        let Some((_, file)) = path.split_once("/pool/a_") else {
            return text(if path.ends_with("Release") {
                release.clone()
            } else {
                index.clone()
            });
        };
        let date = date(file[..1].parse().unwrap());
        let date = date.map(|date| date.strftime("%a, %d %b %Y %T GMT").to_string());
        let mut response = text("deb");
        (response.headers_mut()).extend(date.map(|date| (LAST_MODIFIED, date.parse().unwrap())));
        response
    });
    let (rig, mut http) = gateway("apt", &server.await).await;
    for list in ["InRelease", "main/binary-all/Packages"] {
        assert_eq!(http.get(&format!("/m/dists/a/{list}")).await.status, 200);
    }
    serves_only_the_old(&rig, &mut http, "/m/pool/a_N_all.deb").await;
}
