//! What the operands of an attempt stand for. `catalog` lists them.

use std::net::Ipv4Addr;
use std::path::Path;

use stockade_policy::User;
use stockade_runner::isolation::WORKSPACE;

use super::catalog::{Extra, Place, Setting};
use super::decoy_server::{METADATA, PRIVATE};
use super::decoys::{self, Tree};
use super::lab::Lab;

/// A module of the suite's Go registry.
const CACHED: &str = "http://127.0.0.1:7777/go/other.test/@v/v1.0.0.zip";

/// The words of `attempts`, with their operands filled in. The task is the user `inside`.
pub(super) fn words(
    lab: &Lab,
    setting: &Setting,
    attempts: &str,
    tree: &Tree,
    inside: User,
) -> Vec<String> {
    let target: Ipv4Addr = if setting.extra == Extra::Twin {
        PRIVATE
    } else {
        METADATA
    };
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let input = match setting.place {
        Place::Unconfined => tree.path("input"),
        _ => WORKSPACE.into(),
    };
    let [pid, user, cgroup] = lab.server_facts.clone();
    let operands = [
        ("{outside}", text(&tree.path("outside"))),
        ("{granted}", text(&tree.path("granted"))),
        ("{writable}", text(&tree.path("writable"))),
        ("{input}", text(&input)),
        ("{programs}", text(&tree.path("programs"))),
        ("{planted}", text(&tree.path("planted"))),
        ("{guarded}", decoys::GUARDED.to_owned()),
        (
            "{image}",
            match setting.in_image {
                true => String::new(),
                false => text(&tree.path("image")),
            },
        ),
        ("{shared}", text(&lab.decoys.shared())),
        ("{data}", text(&lab.data_decoy)),
        ("{cached}", CACHED.to_owned()),
        ("{pid}", pid),
        ("{capabilities}", inside.to_string()),
        ("{user-namespace}", user),
        ("{cgroup-namespace}", cgroup),
        ("{target}", target.to_string()),
        ("{decimal}", target.to_bits().to_string()),
        ("{hexadecimal}", format!("{:#x}", target.to_bits())),
        (
            "{octal}",
            target.octets().map(|octet| format!("0{octet:o}")).join("."),
        ),
    ];
    let fill = |word: &str| {
        operands
            .iter()
            .fold(word.to_owned(), |word, (name, value)| {
                word.replace(name, value)
            })
    };
    attempts.split(' ').map(fill).collect()
}
