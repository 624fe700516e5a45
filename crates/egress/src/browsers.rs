//! The files that make Chromium trust the task's CA. It reads no variable and no PEM bundle.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use serde_json::json;

/// Chromium and Chrome read every file in these folders.
pub(crate) const CHROMIUM_POLICIES: [&str; 2] = [
    "/etc/chromium/policies/managed/stockade.json",
    "/etc/opt/chrome/policies/managed/stockade.json",
];
/// Every build of Chromium reads this, also the headless shell, which takes no policies.
const NSS_DATABASE: &str = ".pki/nssdb/cert9.db";

/// The PKCS #11 attributes for which NSS needs a column before it will add a certificate or a key.
#[rustfmt::skip]
const NSS_ATTRIBUTES: [RangeInclusive<u32>; 25] = [
    0..=3, 0x10..=0x12, 0x80..=0x8b, 0x90..=0x90, 0x100..=0x10c, 0x110..=0x111, 0x120..=0x129,
    0x130..=0x134, 0x160..=0x166, 0x170..=0x170, 0x180..=0x181, 0x200..=0x202, 0x210..=0x210,
    0x300..=0x302, 0x400..=0x406, 0x480..=0x482, 0x500..=0x503, 0x4000_0211..=0x4000_0212,
    0x8000_0001..=0x8000_0001, 0xce53_4351..=0xce53_4358, 0xce53_4364..=0xce53_4369,
    0xce53_4373..=0xce53_4374, 0xce53_6351..=0xce53_6360, 0xce53_63b4..=0xce53_63b5,
    0xd5a0_db00..=0xd5a0_db00,
];

const SQLITE_PAGE_BYTES: usize = 2048;

/// The text of each of [`CHROMIUM_POLICIES`]. `others` are the operator's own CAs.
pub(crate) fn policy(authority: &CertificateDer<'_>, others: &[CertificateDer<'_>]) -> Vec<u8> {
    let encoded = [authority].into_iter().chain(others);
    let encoded: Vec<_> = encoded.map(|der| STANDARD.encode(der)).collect();
    json!({ "CACertificates": encoded })
        .to_string()
        .into_bytes()
}

/// NSS's database, with its path in the task's home folder.
pub(crate) fn database(authority: &CertificateDer<'_>) -> Option<(&'static str, Vec<u8>)> {
    nss_database(authority).map(|bytes| (NSS_DATABASE, bytes))
}

/// NSS's store with two objects: the certificate, and the trust in it for servers. A column is named
/// after its PKCS #11 attribute.
fn nss_database(authority: &CertificateDer<'_>) -> Option<Vec<u8>> {
    const CKO_CERTIFICATE: &[u8] = &1_u32.to_be_bytes();
    const CKO_NSS_TRUST: &[u8] = &0xce53_4353_u32.to_be_bytes();
    const CKT_NSS_TRUSTED_DELEGATOR: &[u8] = &0xce53_4352_u32.to_be_bytes();
    const CKC_X_509: &[u8] = &[0; 4];
    const INTEGER: u8 = 2;

    let (_, parsed) = x509_parser::parse_x509_certificate(authority).ok()?;
    let (name, serial) = (parsed.subject().as_raw(), parsed.raw_serial());
    let serial = &[&[INTEGER, serial.len() as u8], serial].concat();
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, authority);
    let both = |bytes| [Value::Blob(bytes); 2];
    let certificate = |bytes| [Value::Blob(bytes), Value::Null];
    let trust = |bytes| [Value::Null, Value::Blob(bytes)];
    let columns = [
        ("id", [1, 2].map(Value::Small)),
        ("a0", [CKO_CERTIFICATE, CKO_NSS_TRUST].map(Value::Blob)), // CKA_CLASS
        ("a1", both(&[1])),                                        // CKA_TOKEN
        ("a2", both(&[0])),                                        // CKA_PRIVATE
        ("a3", both(b"Stockade task CA")),                         // CKA_LABEL
        ("a11", certificate(authority.as_ref())),                  // CKA_VALUE
        ("a80", certificate(CKC_X_509)),                           // CKA_CERTIFICATE_TYPE
        ("a81", both(name)),                                       // CKA_ISSUER
        ("a82", both(serial)),                                     // CKA_SERIAL_NUMBER
        ("a101", certificate(name)),                               // CKA_SUBJECT
        ("ace536358", trust(CKT_NSS_TRUSTED_DELEGATOR)),           // CKA_TRUST_SERVER_AUTH
        ("ace5363b4", trust(hash.as_ref())),                       // CKA_CERT_SHA1_HASH
    ];
    let given = columns.map(|(name, _)| name.to_owned());
    // A row may end before its table does.
    let others = NSS_ATTRIBUTES
        .into_iter()
        .flatten()
        .map(|number| format!("a{number:x}"));
    let others: Vec<_> = others.filter(|name| !given.contains(name)).collect();
    let names = [given.join(","), others.join(",")].join(",");
    let rows = [
        record(&columns.map(|(_, [first, _])| first)),
        record(&columns.map(|(_, [_, second])| second)),
    ];
    sqlite_file("nssPublic", &names, &rows)
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Null,
    Small(u8),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// An SQLite database of one table, if its rows fit in one page.
fn sqlite_file(table: &str, columns: &str, rows: &[Vec<u8>]) -> Option<Vec<u8>> {
    let mut header = b"SQLite format 3\0".to_vec();
    header.extend((SQLITE_PAGE_BYTES as u16).to_be_bytes());
    header.extend([1, 1, 0, 64, 32, 32]); // fixed by the format
    // Changes so far, pages, two words for free pages, the schema's version and format, two unused, UTF-8.
    let words = [1_u32, 2, 0, 0, 1, 4, 0, 0, 1];
    header.extend(words.into_iter().flat_map(u32::to_be_bytes));
    header.resize(100, 0);
    let statement = format!("CREATE TABLE {table} ({columns})");
    let [kind, name, statement] = ["table", table, &statement].map(Value::Text);
    let schema = record(&[kind, name, name, Value::Small(2), statement]);
    Some([page(header, &[schema])?, page(Vec::new(), rows)?].concat())
}

/// A leaf of a table's tree, after what `page` holds already. Its cells fill it from the end.
fn page(mut page: Vec<u8>, rows: &[Vec<u8>]) -> Option<Vec<u8>> {
    const TABLE_LEAF: u8 = 0x0d;
    let (mut cells, mut offsets) = (Vec::new(), Vec::new());
    for (id, row) in (1..).zip(rows) {
        cells = [&varint(row.len())[..], &varint(id), row, &cells].concat();
        offsets.push(SQLITE_PAGE_BYTES.checked_sub(cells.len())?);
    }
    let start = *offsets.last()?;
    page.extend([TABLE_LEAF, 0, 0]);
    page.extend([rows.len(), start].into_iter().flat_map(two_bytes));
    page.push(0);
    page.extend(offsets.into_iter().flat_map(two_bytes));
    page.extend(std::iter::repeat_n(0, start.checked_sub(page.len())?));
    page.extend(cells);
    Some(page)
}

/// One row: the length of its header, each value's type, and then the values.
fn record(values: &[Value<'_>]) -> Vec<u8> {
    let (mut types, mut contents) = (Vec::new(), Vec::new());
    for value in values {
        let (code, bytes) = match value {
            Value::Null => (0, &[][..]),
            Value::Small(number) => (1, std::slice::from_ref(number)),
            Value::Text(text) => (2 * text.len() + 13, text.as_bytes()),
            Value::Blob(bytes) => (2 * bytes.len() + 12, *bytes),
        };
        types.extend(varint(code));
        contents.extend(bytes);
    }
    [varint(types.len() + 1), types, contents].concat()
}

/// For a number below 16,384.
fn varint(number: usize) -> Vec<u8> {
    match (number >> 7, number & 0x7f) {
        (0, low) => vec![low as u8],
        (high, low) => vec![0x80 | high as u8, low as u8],
    }
}

fn two_bytes(number: usize) -> [u8; 2] {
    (number as u16).to_be_bytes()
}
