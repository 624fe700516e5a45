//! Scans every file under the given folders, and reports findings per kind and throughput.
//!
//! `cargo run --release -p stockade-scan --example survey -- [--list] FOLDER...`
//!
//! `--list` also prints each finding. No finding quotes the text that it matched.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Cursor};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use stockade_scan::{Kind, Scanner, Secrets, printable};

const SAMPLE_BYTES: usize = 128 << 20;

/// A line of each kind of text whose throughput is measured.
const SAMPLES: [(&str, &str); 4] = [
    (
        "build.log",
        "2026-01-05T10:00:01Z INFO request served path=/api/items/4711 from https://example.com in 12 ms\n",
    ),
    (
        "data.json",
        "{\"id\": \"0b9e6a52-7c1d-4f3e-9a88-2d5c61f0e7b4\", \"name\": \"Widget\", \"tags\": [\"a\", \"b\"]},\n",
    ),
    (
        "table.csv",
        "4711,2026-01-05,\"Widget, large\",-12.50,+1 555 010 0199,in stock,0.731\n",
    ),
    (
        "page.html",
        "<tr><td class=\"name\"><a href=\"/items/4711\">Widget</a></td><td>In stock since January</td></tr>\n",
    ),
];

#[derive(Default)]
struct Tally {
    files: u32,
    bytes: u64,
    findings: BTreeMap<Kind, u32>,
}

fn main() -> io::Result<()> {
    let (flags, folders): (Vec<_>, Vec<_>) = std::env::args_os()
        .skip(1)
        .partition(|argument| argument == "--list");
    let scanner = Scanner::new(&Secrets::new([("DECOY", "a-decoy-value-0123456789")]));
    let mut tally = Tally::default();
    for folder in folders.iter().map(PathBuf::from) {
        survey(&scanner, &folder, &folder, !flags.is_empty(), &mut tally)?;
    }
    if tally.files > 0 {
        println!("{} files, {} MB", tally.files, tally.bytes / 1_000_000);
        for kind in Kind::ALL {
            let count = tally.findings.get(&kind).copied().unwrap_or(0);
            println!(
                "{kind:<12}{count:>7}{:>9.3}%",
                100.0 * f64::from(count) / f64::from(tally.files)
            );
        }
    }
    for (name, line) in SAMPLES {
        println!("{name:<12}{:>7.0} MB/s", throughput(&scanner, name, line)?);
    }
    Ok(())
}

fn survey(
    scanner: &Scanner,
    root: &Path,
    folder: &Path,
    list: bool,
    tally: &mut Tally,
) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, metadata) = (entry.path(), entry.metadata()?);
        if metadata.is_dir() {
            survey(scanner, root, &path, list, tally)?;
        } else if metadata.is_file() {
            let name = path
                .strip_prefix(root)
                .unwrap_or(&path)
                .as_os_str()
                .as_bytes();
            tally.files += 1;
            tally.bytes += metadata.len();
            for finding in scanner.scan(
                name,
                metadata.permissions().mode() & 0o111 != 0,
                File::open(&path)?,
            ) {
                *tally.findings.entry(finding.kind).or_default() += 1;
                if list {
                    println!(
                        "{}\t{}\t{}\t{}",
                        finding.kind,
                        printable(path.as_os_str().as_bytes()),
                        finding.place,
                        finding.detail
                    );
                }
            }
        }
    }
    Ok(())
}

/// Megabytes for each second of processor time, so that other load on the host matters little.
fn throughput(scanner: &Scanner, name: &str, line: &str) -> io::Result<f64> {
    let text = line.repeat(SAMPLE_BYTES / line.len());
    let start = processor_seconds()?;
    std::hint::black_box(scanner.scan(name.as_bytes(), false, Cursor::new(&text)));
    Ok(text.len() as f64 / 1e6 / (processor_seconds()? - start))
}

fn processor_seconds() -> io::Result<f64> {
    let statistics = fs::read_to_string("/proc/thread-self/schedstat")?;
    let nanoseconds = statistics
        .split(' ')
        .next()
        .unwrap_or_default()
        .parse::<f64>();
    Ok(nanoseconds.map_err(io::Error::other)? / 1e9)
}
