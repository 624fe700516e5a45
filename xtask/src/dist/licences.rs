//! The list of what others wrote in the binary, with the texts of their licences.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use cargo_metadata::{MetadataCommand, Package};

use super::toolchain::Architecture;
use crate::Result;
use crate::cargo::cargo;
use crate::shell::{output, repository};

const CODEMIRROR: &str = "crates/control-plane/src/console/vendor/licences.txt";

/// How the names of files with such texts begin.
const NAMES: [&str; 6] = [
    "copying",
    "copyright",
    "licence",
    "license",
    "notice",
    "unlicense",
];

/// Folders of a crate from which nothing is linked.
const UNLINKED: [&str; 4] = ["benches", "examples", "testdata", "tests"];

pub fn report(architecture: Architecture) -> Result<String> {
    let mut report = format!(
        "Stockade for {} holds the crates below, Rust's standard library (MIT OR Apache-2.0),\n\
         and CodeMirror in its console. The texts of the licences follow the list.\n\n",
        architecture.name
    );
    // Many crates have the same text.
    let mut texts = BTreeMap::<String, Vec<String>>::new();
    for package in linked(architecture)? {
        let name = format!("{} {}", package.name, package.version);
        let folder = package.manifest_path.with_file_name("").into_std_path_buf();
        let mut files = BTreeSet::from_iter(package.license_file().map(PathBuf::from));
        find_texts(&folder, &mut files)?;
        let licence = match (&package.license, &package.license_file) {
            (Some(expression), _) => expression.clone(),
            (None, Some(file)) => format!("as in its {file}"),
            (None, None) => return Err(format!("the crate {name} states no licence").into()),
        };
        write!(report, "{name}: {licence}")?;
        if files.is_empty() {
            let source = package.repository.as_deref().unwrap_or("its authors");
            write!(report, " (the crate has no text of it; see {source})")?;
        }
        report.push('\n');
        for file in files {
            let text = String::from_utf8_lossy(&fs::read(&file)?).replace("\r\n", "\n");
            let place = file.strip_prefix(&folder).unwrap_or(&file).display();
            let holders = texts.entry(text.trim_end().into()).or_default();
            holders.push(format!("{name}, {place}"));
        }
    }
    let mut sections: Vec<_> = texts.into_iter().map(|(text, of)| (of, text)).collect();
    sections.sort();
    let codemirror = fs::read_to_string(repository().join(CODEMIRROR))?;
    sections.push((vec!["CodeMirror".into()], codemirror));
    let rule = "=".repeat(80);
    for (holders, text) in sections {
        let holders = holders.join("\n");
        writeln!(report, "\n{rule}\n{holders}\n{rule}\n\n{text}")?;
    }
    Ok(report)
}

/// The crates of others in the binary. `cargo metadata` alone would add those that only
/// the workspace's tests, macros and build scripts use.
fn linked(architecture: Architecture) -> Result<Vec<Package>> {
    let triple = architecture.triple();
    let tree = output(
        cargo()
            .args(["tree", "--locked", "--package=stockade", "--prefix=none"])
            .args(["--edges=normal,no-proc-macro", "--target", &triple]),
    )?;
    let in_tree: BTreeSet<Vec<&str>> = tree
        .lines()
        .map(|line| line.split(' ').take(2).collect())
        .collect();
    let metadata = MetadataCommand::parse(output(
        cargo()
            .args(["metadata", "--locked", "--format-version=1"])
            .args(["--filter-platform", &triple]),
    )?)?;
    let mut packages = metadata.packages;
    packages.retain(|package| {
        let version = format!("v{}", package.version);
        in_tree.contains([package.name.as_str(), &version].as_slice())
    });
    if packages.len() != in_tree.len() {
        return Err("`cargo tree` and `cargo metadata` name different crates".into());
    }
    packages.retain(|package| !metadata.workspace_members.contains(&package.id));
    packages.sort_by(|a, b| (&a.name, &a.version).cmp(&(&b.name, &b.version)));
    Ok(packages)
}

/// Looks in subfolders too, where a crate keeps C code or data under another licence.
fn find_texts(folder: &Path, found: &mut BTreeSet<PathBuf>) -> Result {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if entry.file_type()?.is_dir() {
            if !UNLINKED.contains(&name.as_str()) {
                find_texts(&entry.path(), found)?;
            }
        } else if !name.ends_with(".rs")
            && (folder.ends_with("LICENSES") || NAMES.iter().any(|start| name.starts_with(start)))
        {
            found.insert(entry.path());
        }
    }
    Ok(())
}
