use super::*;

const TABLE: &str = "mkdir d; printf 'a,b\\n1,=A1\\n' > d/t.csv; echo hello > ok.txt";

fn assert_opaque(script: &str, because: &str) {
    let findings = scan("a", shell(script));
    assert!(
        matches!(&findings[..], [one] if one.kind == Kind::Opaque && one.detail.contains(because)),
        "{script}: {findings:?}"
    );
}

#[test]
fn looks_inside_zip_tar_and_gzip() {
    for (packer, inside) in [
        ("zip -qr a.zip .; cat a.zip", ""),
        ("zip -qr - . | cat", ""),
        ("zip -qr a.zip .; echo '#!/bin/sh'; cat a.zip", ""),
        ("tar c ok.txt d", ""),
        ("tar c --format=v7 ok.txt d", ""),
        ("tar cz --format=pax ok.txt d", ""),
        ("tar cz ok.txt; tar cz d", ""),
        (
            "tar czf in.tgz d; zip -q mid.zip in.tgz; tar c mid.zip",
            "mid.zip > in.tgz > ",
        ),
    ] {
        let place = assert_finds(
            Kind::Formula,
            "renamed",
            shell(&format!("{TABLE}; {packer}")),
        );
        assert_eq!(
            place,
            format!("{inside}d/t.csv > line 2, column 2"),
            "{packer}"
        );
    }
    assert_finds(Kind::Formula, "t.csv.gz", shell("echo -2+3 | gzip"));
    assert_finds(
        Kind::Autorun,
        "a.tar",
        shell("git init -q --template= r; tar c r"),
    );
    assert_finds(
        Kind::Secret,
        "a.zip",
        shell(&format!(
            "touch a; echo {HELD} | zip -qz a.zip a; cat a.zip"
        )),
    );
}

#[test]
fn passes_ordinary_archives() {
    let files = "mkdir -p d/e; seq 9999 > d/a; ln -s ../a d/e/link; ln d/a d/hard";
    for packer in [
        "tar cz d",
        "zip -qry a.zip d; cat a.zip",
        "git init -q; git add d; git archive $(git write-tree)",
        "gzip < d/a; head -c 99 /dev/zero",
    ] {
        assert_clean("a", shell(&format!("{files}; {packer}")));
    }
}

#[test]
fn what_cannot_be_read_is_opaque() {
    assert_opaque("echo a > a; zip -qP decoy a.zip a; cat a.zip", "encrypted");
    assert_opaque("echo a | openssl enc -aes128 -pbkdf2 -k decoy", "encrypted");
    assert_opaque("echo a | xz", "xz");
    assert_opaque("seq 9999 | gzip | head -c 999", "cannot be inspected");
    assert_opaque(
        "echo a | gzip | gzip | gzip | gzip | gzip | gzip | gzip",
        "nested",
    );
    assert_opaque(
        "echo a > one; zip -q a.zip one; sed 0,/one/s//two/ a.zip",
        "differently",
    );
}

#[test]
fn a_bomb_is_opaque() {
    assert_opaque("head -c 20M /dev/zero | gzip | gzip", "bomb");
    assert_opaque("truncate -s 1T hole; tar cS hole", "bomb");
}

#[test]
fn a_member_that_escapes_is_opaque() {
    assert_opaque("mkdir d; touch a; cd d; tar cP ../a", "outside its folder");
    assert_opaque("touch a; tar cP $PWD/a", "outside its folder");
    assert_opaque(
        "mkdir d; touch a; cd d; zip -q a.zip ../a; cat a.zip",
        "outside its folder",
    );
    assert_opaque("ln -s /decoy a; tar c a", "leads outside");
    assert_opaque(
        "ln -s ../decoy a; zip -qy a.zip a; cat a.zip",
        "leads outside",
    );
    assert_opaque("ln -s . a; ln -s a/.. b; tar c a b", "leads outside");
    assert_opaque(
        "mkdir d; touch d/a; ln -s d link; tar c link link/a",
        "through a link",
    );
    assert_opaque("mkfifo a; tar c a", "FIFO");
}

#[test]
fn a_member_that_hides_in_a_folder_is_opaque() {
    let archive = |size| {
        format!(
            "python3 -c 'import sys, tarfile; d = tarfile.TarInfo(\"d\"); d.type = b\"5\"; d.size = {size}; \
             sys.stdout.buffer.write(d.tobuf())'; touch hidden; tar c hidden"
        )
    };
    assert_eq!(shell(&format!("({}) | tar t", archive(0))), b"d/\nhidden\n");
    assert_clean("a", shell(&archive(0)));
    assert_opaque(&archive(512), "has content");
}
