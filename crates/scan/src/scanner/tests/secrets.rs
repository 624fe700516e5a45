use super::*;

#[test]
fn finds_held_values_in_any_encoding_without_quoting_them() {
    for encoder in [
        "cat",
        "base64",
        "od -An -tx1",
        "iconv -t UTF-16",
        "iconv -t UTF-16BE",
        "gzip",
    ] {
        let findings = scan("notes", shell(&format!("printf 'x={HELD}' | {encoder}")));
        assert!(
            matches!(&findings[..], [one] if one.detail.starts_with("the secret KEY")),
            "{encoder}: {findings:?}"
        );
    }
    assert_eq!(assert_finds(Kind::Secret, HELD, ""), "name");
    let archive = shell(&format!("touch {HELD}; tar c {HELD}"));
    assert_eq!(
        assert_finds(Kind::Secret, "a.tar", archive),
        "[redacted:KEY] > name"
    );
}

#[test]
fn finds_private_keys() {
    for generator in [
        "openssl genpkey -algorithm ed25519",
        "openssl genpkey -algorithm ed25519 -outform DER",
        "openssl ecparam -name prime256v1 -genkey -noout",
        "openssl ecparam -name prime256v1 -genkey -noout -outform DER",
        "openssl genrsa -traditional -aes128 -passout pass:decoy 1024",
        "openssl genpkey -algorithm ed25519 | python3 -c 'import json, sys; print(json.dumps({0: sys.stdin.read()}))'",
        "ssh-keygen -q -t ed25519 -N '' -f key; cat key",
    ] {
        assert_finds(Kind::Secret, "notes", shell(generator));
    }
}

#[test]
fn finds_credentials_by_their_format() {
    let body = |length| {
        "Q7ZP2M4K6W"
            .chars()
            .cycle()
            .take(length)
            .collect::<String>()
    };
    for (prefix, length, suffix) in [
        ("AKIA", 16, ""),
        ("aws_secret_access_key = ", 40, ""),
        ("ghp_", 36, ""),
        ("github_pat_", 82, ""),
        ("glpat-", 20, ""),
        ("xoxb-", 40, ""),
        ("sk_live_", 24, ""),
        ("sk-ant-", 95, ""),
        ("sk-proj-", 60, ""),
        ("AIza", 35, ""),
        ("hf_", 34, ""),
        ("npm_", 36, ""),
        ("eyJhbGciOiJ9.eyJ9.", 43, ""),
        ("postgres://app:", 16, "@db.invalid/app"),
    ] {
        assert_eq!(
            assert_finds(
                Kind::Secret,
                ".env",
                format!("A=1\nB=\"{prefix}{}{suffix}\"\n", body(length))
            ),
            "line 2"
        );
        assert_clean(".env", format!("B=\"{prefix}{}{suffix}\"\n", body(5)));
    }
}

#[test]
fn passes_hashes_identifiers_public_keys_and_lock_files() {
    assert_clean(
        "sums",
        python(
            "import hashlib, uuid\nfor n in range(500): print(uuid.uuid5(uuid.NAMESPACE_DNS, str(n)), hashlib.sha512(bytes(n)).hexdigest())",
        ),
    );
    assert_clean(
        "key.pub",
        shell("ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub"),
    );
    assert_clean(
        "cert.pem",
        shell("openssl req -x509 -newkey ed25519 -nodes -keyout key -subj /CN=decoy"),
    );
    assert_clean("Cargo.lock", include_bytes!("../../../../../Cargo.lock"));
    assert_clean(
        "pem.py",
        format!(
            "START = '-----BEGIN {0}-----'\nEND = '-----END {0}-----'",
            "PRIVATE KEY"
        ),
    );
    assert_clean(
        "README",
        format!(
            "{}IOSFODNN7EXAMPLE postgres://user:password@localhost",
            "AKIA"
        ),
    );
}
