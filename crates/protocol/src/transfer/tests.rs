use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn file(path: &str, bytes: u64, data: &'static str) -> Piece {
    let header = FileHeader {
        path: RelativePath::new(path).unwrap(),
        bytes,
        executable: false,
        modified: None,
    };
    Piece::File {
        header,
        data: data.into(),
    }
}

fn unpacker(top: &Path, links: Links) -> Unpacker {
    Unpacker::new(Folder::open(top).unwrap(), links)
}

fn names(folder: &Path) -> Vec<std::ffi::OsString> {
    Folder::open(folder).unwrap().names().unwrap()
}

#[test]
fn a_tree_arrives_as_it_was_but_for_special_files_and_modes() {
    let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (from, to) = (from.path(), to.path());
    let odd = RelativePath::new(&b"deep/line\nbreak\xff"[..]).unwrap();
    fs::create_dir_all(from.join("deep/empty")).unwrap();
    fs::write(from.join(odd.as_path()), vec![7; 2 * CHUNK_BYTES + 1]).unwrap();
    fs::write(from.join("tool"), "").unwrap();
    fs::set_permissions(from.join("tool"), fs::Permissions::from_mode(0o4755)).unwrap();
    symlink("/", from.join("out")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, from.join("fifo"), rustix::fs::Mode::RWXU).unwrap();

    let mut unpacker = unpacker(to, Links::Allowed);
    let through_json = |mut piece: Piece| {
        let mut copy: Piece =
            serde_json::from_str(&serde_json::to_string(&piece).unwrap()).unwrap();
        copy.data()
            .into_iter()
            .zip(piece.data())
            .for_each(|(to, from)| std::mem::swap(to, from));
        unpacker.accept(copy)
    };
    Inputs::open(&[from.to_owned()])
        .unwrap()
        .send(through_json)
        .unwrap();

    assert_eq!(names(to), ["deep", "out", "tool"]);
    assert_eq!(
        fs::read(to.join(odd.as_path())).unwrap(),
        vec![7; 2 * CHUNK_BYTES + 1]
    );
    assert!(to.join("deep/empty").is_dir());
    assert_eq!(fs::read_link(to.join("out")).unwrap(), Path::new("/"));
    let (before, after) = (
        from.join("tool").metadata().unwrap(),
        to.join("tool").metadata().unwrap(),
    );
    assert_eq!(after.permissions().mode() & 0o7100, 0o100);
    assert_eq!(after.modified().unwrap(), before.modified().unwrap());
}

#[test]
fn a_name_that_another_system_would_misread_is_not_written_there() {
    let written = |system| {
        let top = tempfile::tempdir().unwrap();
        let mut unpacker = Unpacker::on(system, Folder::open(top.path()).unwrap(), Links::Refused);
        let folder = Piece::Folder(RelativePath::new("C:").unwrap());
        let files = ["a", "A", "NUL/b", "z"].map(|path| file(path, 1, "x"));
        let pieces = std::iter::once(folder).chain(files);
        let refused = pieces.filter_map(|piece| unpacker.accept(piece).err());
        (
            refused.count(),
            names(top.path()).join(std::ffi::OsStr::new(" ")),
        )
    };
    assert_eq!(written(None), (0, "A C: NUL a z".into()));
    assert_eq!(written(Some(names::System::Windows)), (3, "a z".into()));
}

#[test]
fn a_file_has_no_name_until_it_is_whole() {
    let top = tempfile::tempdir().unwrap();
    fs::write(top.path().join("a"), "old").unwrap();
    let mut unpacker = unpacker(top.path(), Links::Refused);
    unpacker.accept(file("a", 4, "ne")).unwrap();
    assert!(
        unpacker
            .accept(Piece::End)
            .unwrap_err()
            .to_string()
            .contains("ended early")
    );
    assert!(
        unpacker
            .accept(file("b", 1, "long"))
            .unwrap_err()
            .to_string()
            .contains("longer")
    );
    assert_eq!(fs::read(top.path().join("a")).unwrap(), b"old");

    unpacker.accept(file("a", 3, "ne")).unwrap();
    unpacker.accept(Piece::More("w".into())).unwrap();
    assert_eq!(fs::read(top.path().join("a")).unwrap(), b"new");
    assert_eq!(names(top.path()), ["a"]);
}

#[test]
fn outputs_make_no_links() {
    let top = tempfile::tempdir().unwrap();
    let link = || Piece::Link(RelativePath::new("a").unwrap(), ByteString(b"b".into()));
    assert!(unpacker(top.path(), Links::Refused).accept(link()).is_err());
    assert!(unpacker(top.path(), Links::Allowed).accept(link()).is_ok());
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_series_of_pieces_writes_outside(
        steps in proptest::collection::vec((0..4, r"(a|b|\.\.|\.|)(/(a|b|decoy|\.\.|)){0,2}"), 1..12),
    ) {
        let around = tempfile::tempdir().unwrap();
        let (top, outside) = (around.path().join("top"), around.path().join("outside"));
        fs::create_dir(&top).and(fs::create_dir(&outside)).unwrap();
        fs::write(outside.join("decoy"), "untouched").unwrap();
        let link_to = |path, target: &Path| Piece::Link(path, ByteString(target.as_os_str().as_encoded_bytes().into()));

        let mut unpacker = unpacker(&top, Links::Allowed);
        for (kind, text) in steps {
            let Ok(path) = serde_json::from_value::<RelativePath>(text.clone().into()) else { continue };
            let _ = unpacker.accept(match kind {
                0 => Piece::Folder(path),
                1 => link_to(path, &outside),
                2 => link_to(path, &outside.join("decoy")),
                _ => file(&text, 1, "x"),
            });
        }
        prop_assert_eq!(names(around.path()), ["outside", "top"]);
        prop_assert_eq!(names(&outside), ["decoy"]);
        prop_assert_eq!(fs::read(outside.join("decoy")).unwrap(), b"untouched");
    }
}
