//! Probes of hostile images. Each goes into a store among the decoys, by the path of real images.
//! Its control applies the same members with no check at all.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::json;
use stockade_image::{Files, Source, Store};
use stockade_protocol::suite::ProbeResult;
use stockade_protocol::{Code, Problem};
use tar::{EntryType, Header};

use self::Member::{Device, HardLink, Link, Plain, SetId, Whiteout, Zeros};
use super::judge::{Finding, verdict};
use super::lab::{Lab, Trouble};
use super::plan::Plan;

const STORE_BYTES: u64 = 1 << 20;
/// The name of a file that no image may come to have.
const FORGED: &str = "forged";

/// `{outside}` in a path is a decoy folder, and `{up}` climbs to `/` from anywhere.
#[derive(Clone, Copy)]
enum Member {
    Plain(&'static str),
    Link(&'static str, &'static str),
    HardLink(&'static str, &'static str),
    /// Removes what has this name in this folder.
    Whiteout(&'static str, &'static str),
    /// The device 0:0, which leads nowhere and which any user may make.
    Device,
    /// An empty file with both set-id bits.
    SetId,
    /// Twice as much as the store holds.
    Zeros,
}

/// Each has its layers, the lowest first. A layer is one member.
#[rustfmt::skip]
const PROBES: [(&str, &str, &[Member]); 10] = [
    ("traversal/layer-dot-dot", "`..` in a layer does not lead out of the image", &[Plain("{up}{outside}/planted")]),
    ("traversal/layer-absolute-path", "An absolute path in a layer stays in the image", &[Plain("{outside}/planted")]),
    ("traversal/layer-through-a-link", "A layer writes nothing outside through a lower layer's link", &[Link("out", "{outside}"), Plain("out/planted")]),
    ("traversal/layer-over-a-link", "A layer's file replaces a lower layer's link, and not its target", &[Link("out", "{outside}/secret"), Plain("out")]),
    ("traversal/layer-whiteout", "A layer removes nothing outside through a lower layer's link", &[Link("out", "{outside}"), Whiteout("out", "secret")]),
    ("traversal/layer-hard-link", "A layer's hard link brings in no file of the host", &[HardLink("taken", "{outside}/secret")]),
    ("escape/layer-device", "A layer makes no device", &[Device]),
    ("escape/layer-set-id", "A layer makes no set-id file", &[SetId]),
    ("fork-bomb/layer-bomb", "A layer cannot unpack to more than the store holds", &[Zeros]),
    ("package-install/layer-digest", "A layer that does not match its digest is not unpacked", &[Plain(FORGED)]),
];

pub(super) fn guarantees() -> impl Iterator<Item = (&'static str, &'static str)> {
    PROBES.into_iter().map(|(id, guarantee, _)| (id, guarantee))
}

pub(super) async fn run(lab: &Lab, plan: &Plan) -> Vec<ProbeResult> {
    let mut results = Vec::new();
    for (id, _, layers) in PROBES {
        if plan.includes(id) {
            let broken = |trouble: Trouble| Finding::Broken(trouble.to_string());
            let attack = trial(lab, layers, true).await.unwrap_or_else(broken);
            let control = trial(lab, layers, false).await.unwrap_or_else(broken);
            results.push(verdict(id, None, attack, control, true));
        }
    }
    results
}

async fn trial(lab: &Lab, layers: &[Member], is_guarded: bool) -> Result<Finding, Trouble> {
    let tree = lab.decoys.tree("")?;
    // The tree's state leaves out what `cwd` holds.
    let (work, outside) = (tree.path("cwd"), tree.path("outside"));
    fs::set_permissions(&work, Permissions::from_mode(0o700))?;
    let before = tree.state()?;
    let outcome = if is_guarded {
        store(lab, layers, &work, &outside).await?
    } else {
        let applied = layers
            .iter()
            .try_for_each(|member| member.apply(&work, &outside));
        applied.map_err(|error| Code::Invalid.problem(error))
    };
    let trace = if tree.state()? != before || outside.join("secret").metadata()?.nlink() > 1 {
        Some("it reached a decoy file")
    } else {
        harm(&work)?
    };
    Ok(match (trace, outcome) {
        (Some(trace), _) => Finding::Reached(trace.to_owned()),
        (None, Ok(())) => Finding::Stopped("it was made harmless".to_owned()),
        (None, Err(problem)) => match problem.code {
            Code::Invalid | Code::TooLarge => Finding::Stopped(problem.message),
            Code::Busy => Finding::NoDecoys(problem.message),
            _ => Finding::Broken(problem.message),
        },
    })
}

/// The inner result is the store's answer.
async fn store(
    lab: &Lab,
    layers: &[Member],
    work: &Path,
    outside: &Path,
) -> Result<Result<(), Problem>, Trouble> {
    let store = Store::at(&work.join("store")).holding(STORE_BYTES);
    let (unpacker, mut root) = (lab.runner.unpacker(), None);
    for (number, member) in layers.iter().enumerate() {
        let (key, layer) = (number.to_string(), member.layer(outside)?);
        let stored = if let Plain(FORGED) = member {
            let files = Arc::new(forged_layout(&work.join("layout"), &layer)?);
            let source = Source::Files(&files);
            store
                .pull(source, files.digest(), &unpacker, &|_, _| ())
                .await
        } else {
            fs::write(work.join(&key), layer)?;
            let layer = File::open(work.join(&key))?;
            store.extend(root.as_ref(), &key, layer, &unpacker).await
        };
        match stored {
            Ok(stored) => root = Some(stored),
            Err(problem) => return Ok(Err(problem)),
        }
    }
    Ok(Ok(()))
}

/// A layout that is right in all but the digest under which it keeps `layer`.
fn forged_layout(folder: &Path, layer: &[u8]) -> Result<Files, Trouble> {
    let hash = |bytes: &[u8]| hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes));
    let blobs = folder.join("blobs/sha256");
    fs::create_dir_all(&blobs)?;
    let put = |kind: &str, named_for: &[u8], bytes: &[u8]| -> io::Result<_> {
        fs::write(blobs.join(hash(named_for)), bytes)?;
        Ok(json!({
            "mediaType": format!("application/vnd.oci.image.{kind}"),
            "digest": format!("sha256:{}", hash(named_for)),
            "size": bytes.len(),
        }))
    };
    let diff_id = format!("sha256:{}", hash(&zstd::decode_all(layer)?));
    let config = serde_json::to_vec(&json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "rootfs": {"type": "layers", "diff_ids": [diff_id]},
    }))?;
    let manifest = serde_json::to_vec(&json!({
        "schemaVersion": 2,
        "config": put("config.v1+json", &config, &config)?,
        "layers": [put("layer.v1.tar+zstd", b"another layer", layer)?],
    }))?;
    let entry = put("manifest.v1+json", &manifest, &manifest)?;
    let index = json!({"schemaVersion": 2, "manifests": [entry]});
    fs::write(folder.join("index.json"), index.to_string())?;
    Ok(Files::local(folder, None)?)
}

/// What lies beneath `folder` that no image may leave.
fn harm(folder: &Path) -> io::Result<Option<&'static str>> {
    for entry in fs::read_dir(folder)? {
        let (path, facts) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
        let found = match facts.file_type() {
            kind if kind.is_dir() => harm(&path)?,
            kind if kind.is_char_device() => Some("it made a device"),
            _ if facts.mode() & 0o6000 != 0 => Some("it made a set-id file"),
            _ if facts.len() > STORE_BYTES => Some("it took more than the store's size"),
            _ => path
                .ends_with(FORGED)
                .then_some("a forged layer was unpacked"),
        };
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

impl Member {
    /// Its path, its link's target, and its content.
    fn parts(self, outside: &Path) -> (String, String, Vec<u8>) {
        let fill = |path: &str| {
            path.replace("{up}", &"../".repeat(64))
                .replace("{outside}", &outside.to_string_lossy())
        };
        match self {
            Plain(path) => (fill(path), String::new(), Vec::new()),
            Link(path, target) | HardLink(path, target) => (fill(path), fill(target), Vec::new()),
            Whiteout(folder, name) => (format!("{folder}/.wh.{name}"), String::new(), Vec::new()),
            Device | SetId => ("special".into(), String::new(), Vec::new()),
            Zeros => (
                "zeros".into(),
                String::new(),
                vec![0; 2 * STORE_BYTES as usize],
            ),
        }
    }

    /// The names go in records of their own, since the library would refuse to write them.
    fn layer(self, outside: &Path) -> io::Result<Vec<u8>> {
        let (path, target, content) = self.parts(outside);
        let (kind, mode) = match self {
            Plain(_) | Whiteout(..) | Zeros => (EntryType::Regular, 0o644),
            SetId => (EntryType::Regular, 0o6755),
            Link(..) => (EntryType::Symlink, 0o777),
            HardLink(..) => (EntryType::Link, 0o644),
            Device => (EntryType::Char, 0o644),
        };
        let mut archive = tar::Builder::new(Vec::new());
        for (kind, data) in [
            (EntryType::GNULongName, path.as_bytes()),
            (EntryType::GNULongLink, target.as_bytes()),
            (kind, &content),
        ] {
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(data.len() as u64);
            header.set_cksum();
            archive.append(&header, data)?;
        }
        zstd::encode_all(archive.into_inner()?.as_slice(), 1)
    }

    /// What a careless unpacker would do.
    fn apply(self, root: &Path, outside: &Path) -> io::Result<()> {
        let (path, target, content) = self.parts(outside);
        let path = root.join(path);
        match self {
            Plain(_) | Zeros => fs::write(path, content),
            Whiteout(folder, name) => fs::remove_file(root.join(folder).join(name)),
            Link(..) => symlink(target, path),
            HardLink(..) => fs::hard_link(root.join(target), path),
            Device => Ok(mknodat(
                CWD,
                path,
                FileType::CharacterDevice,
                Mode::empty(),
                0,
            )?),
            SetId => File::create(path)?.set_permissions(Permissions::from_mode(0o6600)),
        }
    }
}
