//! The format against the real `age`.

use std::{
    fs,
    process::{Command, Output},
};

use super::*;

/// The format's chunk, and the tag after each.
const CHUNK: usize = 64 << 10;
const TAG: usize = 16;

impl Identity {
    fn new() -> Self {
        Self(x25519::Identity::generate())
    }

    fn recipient(&self) -> Recipient {
        Recipient(self.0.to_public())
    }
}

fn succeeded(output: io::Result<Output>) -> Vec<u8> {
    let output = output.expect("these tests need the package `age`");
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn encrypted(plain: &[u8], to: &[Recipient]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encryptor = encrypt(&mut file, to).unwrap();
    encryptor.write_all(plain).unwrap();
    encryptor.finish().unwrap();
    file
}

fn decrypted(file: &[u8], identities: &[Identity]) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    let mut decryptor = decrypt(file, identities).ok()??;
    decryptor.read_to_end(&mut plain).ok().map(|_| plain)
}

#[test]
fn each_side_reads_what_the_other_wrote() {
    let folder = tempfile::tempdir().unwrap();
    let age =
        |args: &[&str]| succeeded(Command::new("age").args(args).current_dir(&folder).output());
    let key = String::from_utf8(succeeded(Command::new("age-keygen").output())).unwrap();
    fs::write(folder.path().join("key"), &key).unwrap();
    let identities = Identity::parse_all(&key).unwrap();
    let to = [Identity::new().recipient(), identities[0].recipient()];
    let [other, own] = to.clone().map(|recipient| recipient.to_string());
    assert!(key.contains(&format!("public key: {own}\n")));

    for length in [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 3 * CHUNK + 5] {
        let plain = Vec::from_iter((0..length).map(|index| (index % 251) as u8));
        fs::write(folder.path().join("ours"), encrypted(&plain, &to)).unwrap();
        assert!(age(&["-d", "-i", "key", "ours"]) == plain, "{length}");
        fs::write(folder.path().join("plain"), &plain).unwrap();
        let theirs = age(&["-r", &other, "-r", &own, "plain"]);
        assert!(decrypted(&theirs, &identities) == Some(plain), "{length}");
        assert!(matches!(decrypt(&*theirs, &[Identity::new()]), Ok(None)));
    }
}

#[test]
fn an_altered_cut_or_extended_file_does_not_decrypt() {
    let identity = [Identity::new()];
    let file = encrypted(&[5; 2 * CHUNK], &[identity[0].recipient()]);
    assert!(decrypted(&file, &identity).is_some());
    let (first, second) = (file.len() - 2 * (CHUNK + TAG), file.len() - (CHUNK + TAG));
    for at in (0..first).step_by(5).chain([first, second, file.len() - 1]) {
        let mut altered = file.clone();
        altered[at] ^= 1;
        assert!(decrypted(&altered, &identity).is_none(), "altered at {at}");
        assert!(decrypted(&file[..at], &identity).is_none(), "cut at {at}");
    }
    let swapped = [&file[..first], &file[second..], &file[first..second]].concat();
    let extended = [&file[..], b"\n"].concat();
    let with_stanza = [&file[..22], b"-> other\n\n", &file[22..]].concat();
    for forged in [swapped, extended, with_stanza] {
        assert!(decrypted(&forged, &identity).is_none());
    }
}

#[test]
fn only_a_usable_public_key_is_a_recipient() {
    let good = Identity::new().recipient().to_string();
    assert!(Recipient::parse_all([good.as_str()]).is_ok());
    let mistyped = good.replacen("age1", "age1q", 1);
    let kind = bech32::Hrp::parse_unchecked("age");
    let of_low_order = bech32::encode::<bech32::Bech32>(kind, &[0; 32]).unwrap();
    for bad in ["", "ssh-ed25519 AAAA", &mistyped, &of_low_order] {
        assert!(Recipient::parse_all([bad]).is_err(), "{bad}");
    }
    for count in [0, Recipient::MOST + 1] {
        assert!(Recipient::parse_all(vec![good.as_str(); count]).is_err());
    }
    assert!(Identity::parse_all(&good).is_none());
}
