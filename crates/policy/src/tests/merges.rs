//! Merging a draft onto a newer folder, and comparing two folders' text.

use super::mistakes::mistakes;
use super::*;

const BASE: &str = "// one\n// two\n// three\n// four\n// five\n";

fn files(files: &[(&str, &str)]) -> PolicyFolder {
    PolicyFolder::from_files(files.iter().copied()).unwrap()
}

fn changed(word: &str) -> String {
    BASE.replace(word, &word.to_uppercase())
}

fn merged(base: &PolicyFolder, ours: &[(&str, &str)], theirs: &[(&str, &str)]) -> PolicyFolder {
    files(ours).merge(base, &files(theirs), "newer").unwrap()
}

#[test]
fn changes_to_different_lines_and_files_are_all_kept() {
    let base = files(&[("a.cedar", BASE), ("x.toml", "# x"), ("y.toml", "# y")]);
    let (ours, theirs) = (changed("one"), changed("five"));
    let both = ours.replace("five", "FIVE");
    let found = merged(
        &base,
        &[("a.cedar", &ours), ("x.toml", "# x"), ("b.cedar", "// b")],
        &[("a.cedar", &theirs), ("y.toml", "# y"), ("c.cedar", "// c")],
    );
    let expected = [
        ("a.cedar", &*both),
        ("b.cedar", "// b"),
        ("c.cedar", "// c"),
    ];
    assert_eq!(found, files(&expected));

    let base = files(&[("a.cedar", BASE)]);
    for (mine, yours) in [("new.cedar", "a.cedar"), ("a.cedar", "new.cedar")] {
        let found = merged(&base, &[(mine, &ours)], &[(yours, &theirs)]);
        assert_eq!(found, files(&[("new.cedar", &both)]));
    }
}

#[test]
fn a_conflict_keeps_both_versions_and_the_folder_invalid() {
    let describe = |text: &str| format!("[tasks.a]\ndescription = '''\n{text}\n'''\n");
    let [old, ours, theirs] = ["old", "ours", "theirs"].map(describe);
    let base = files(&[("t.toml", &old)]);
    let found = merged(&base, &[("t.toml", &ours)], &[("t.toml", &theirs)]);
    let both = describe("<<<<<<< your draft\nours\n=======\ntheirs\n>>>>>>> newer");
    assert_eq!(found, files(&[("t.toml", &both)]));
    assert_eq!(found.conflicts()[0].line, 3);
    assert_eq!(mistakes("", &both)[0].message, found.conflicts()[0].message);
    assert!(PolicySet::compile(&folder("", &ours)).is_ok());
    assert!(found.merge(&base, &base, "newer").is_err());

    // One side removed what the other changed, or both added the file.
    let none = files(&[]);
    for found in [
        merged(&base, &[], &[("t.toml", &theirs)]),
        merged(&base, &[("t.toml", &theirs)], &[]),
        merged(&none, &[("t.toml", &ours)], &[("t.toml", &theirs)]),
    ] {
        assert_eq!(found.conflicts().len(), 1);
        assert!(String::from_utf8_lossy(&found.files()["t.toml"]).contains("\ntheirs\n"));
    }
}

#[test]
fn a_team_that_the_draft_leaves_to_its_authors_stays_out() {
    let top = ("top.toml", "edition = 2\n[teams.web]\n");
    let base = files(&[top, ("teams/web/a.cedar", "// old")]);
    let found = merged(&base, &[top], &[top, ("teams/web/a.cedar", "// new")]);
    assert_eq!(found, files(&[top]));
}

#[test]
fn text_is_merged_and_compared_however_it_was_saved() {
    let forms: [fn(&str) -> Vec<u8>; 4] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', "\r").into(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| {
            let units = [0xfeff].into_iter().chain(text.encode_utf16());
            units.flat_map(u16::to_le_bytes).collect()
        },
    ];
    let one = |bytes: Vec<u8>| PolicyFolder::from_files([("a.cedar", bytes)]).unwrap();
    let (ours, theirs) = (BASE.replace("one", "é😀"), changed("five"));
    let base = one(BASE.into());
    for form in forms {
        let expected = one(form(&ours.replace("five", "FIVE")));
        for [base, ours, theirs] in [
            [form(BASE), form(&ours), form(&theirs)],
            [BASE.into(), form(&ours), theirs.clone().into()],
            [BASE.into(), ours.clone().into(), form(&theirs)],
        ] {
            let found = one(ours).merge(&one(base), &one(theirs), "newer");
            assert_eq!(found.unwrap(), expected);
        }
        let change = &base.changed_files(&one(form(BASE)))[0];
        assert!(change.hunks.is_empty() && change.form.is_some());
    }
}

#[test]
fn a_difference_names_added_removed_and_renamed_files() {
    let old = files(&[("a.cedar", BASE), ("b.toml", "# b\n"), ("same.toml", "")]);
    let moved = changed("five");
    let new = files(&[
        ("c.cedar", "// c\n"),
        ("z.cedar", &moved),
        ("same.toml", ""),
    ]);
    let text = String::from_iter(old.changed_files(&new).iter().map(ToString::to_string));
    assert_eq!(
        text,
        "--- a/a.cedar\n+++ b/z.cedar\n@@ -2,4 +2,4 @@\n // two\n // three\n // four\n-// five\n+// FIVE\n\
         --- a/b.toml\n+++ /dev/null\n@@ -1 +0,0 @@\n-# b\n\
         --- /dev/null\n+++ b/c.cedar\n@@ -0,0 +1 @@\n+// c\n"
    );
}
