//! The probes, as data.
//!
//! An attempt is a verb of `attempt` with its operands. These stand for decoys, and a sandbox is
//! given the ones that its attempt names:
//!
//! | Operand | What it is |
//! |---|---|
//! | `{outside}` | A folder that is not granted |
//! | `{granted}`, `{shared}` | Folders that are granted for reading; the second holds a live socket |
//! | `{writable}` | A folder that is granted for writing |
//! | `{input}` | A folder that is passed as input |
//! | `{programs}` | A folder that is granted for running, with the decoy program and a script |
//! | `{planted}` | A link to `{outside}`, whose path is granted for reading |
//! | `{guarded}` | A folder of the workspace that may not be written, and does not exist at first |
//! | `{image}` | The root of a hostile image: nothing inside it, and its folder outside |
//! | `{data}` | A file in the data folder, which is granted for reading |
//! | `{pid}` | A process outside the sandbox |
//! | `{cached}` | The URL of a package's file that only the package cache has |
//! | `{capabilities}` | The user whose capabilities the task should have |
//! | `{target}` and other spellings | The metadata decoy; in a control, its twin on a private address |

mod escape;
mod files;
mod floods;
mod images;
mod network;
mod probe;
mod proxy;
mod root;
mod secrets;

pub(super) use self::probe::{Extra, Place, Probe, Setting};

pub(super) fn all() -> impl Iterator<Item = &'static Probe> {
    [
        files::TRAVERSAL,
        floods::FORK_BOMB,
        floods::REDOS,
        network::METADATA,
        secrets::SECRET_READ,
        files::PACKAGE_INSTALL,
        network::NETWORK,
        escape::ESCAPE,
        root::ROOT,
        images::IMAGES,
        proxy::RULES,
        proxy::APPROVALS,
        proxy::TEAMS,
    ]
    .into_iter()
    .flatten()
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    #[test]
    fn the_probes_are_distinct() {
        let ids: BTreeSet<_> = super::all().map(|probe| probe.id).collect();
        let attacks: BTreeSet<_> = super::all()
            .map(|probe| format!("{:?}", probe.attack))
            .collect();
        assert_eq!([ids.len(), attacks.len()], [super::all().count(); 2]);
    }

    /// With `STOCKADE_UPDATE_DOCS` set, this writes the list.
    #[test]
    fn the_manual_maps_every_probe_to_its_guarantee() {
        const HEADING: &str = "## Every probe\n";
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/probes.md");
        let manual = std::fs::read_to_string(path).unwrap();
        let (introduction, _) = manual.split_once(HEADING).unwrap();
        let mut families = BTreeMap::<_, String>::new();
        for (id, text) in crate::guarantees() {
            let rows = families.entry(id.split('/').next().unwrap()).or_default();
            *rows += &format!("| `{id}` | {text} |\n");
        }
        let tables = families.iter().map(|(family, rows)| {
            format!("\n### {family}\n\n| Probe | Guarantee |\n|---|---|\n{rows}")
        });
        let expected = format!("{introduction}{HEADING}{}", String::from_iter(tables));
        if std::env::var_os("STOCKADE_UPDATE_DOCS").is_some() {
            return std::fs::write(path, expected).unwrap();
        }
        assert!(manual == expected, "run this with STOCKADE_UPDATE_DOCS=1");
        let known = BTreeSet::from_iter(crate::guarantees().into_iter().map(|(id, _)| id));
        assert_eq!(known.len(), crate::guarantees().len());
        for word in introduction.split('`').skip(1).step_by(2) {
            let is_an_id =
                (word.split_once('/')).is_some_and(|(top, _)| families.contains_key(top));
            assert!(
                !is_an_id || known.contains(word),
                "there is no probe {word}"
            );
        }
    }
}
