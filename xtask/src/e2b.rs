//! E2B's SDKs, which the tests and the benchmark of `stockade e2b` drive.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::shell::{cache, link_in_target, output, repository, run};

/// Prints the path of this Node.js if the npm packages support it.
const NODE_PROBE: &str = "const [a, b] = process.versions.node.split('.').map(Number); \
    if (a >= 22 || (a == 20 && b > 18)) console.log(process.execPath)";

type Installer = fn(&Path, &Path) -> Result;

/// Each one's folder, the file that lists its packages, and what installs them.
const SETS: [(&str, &str, Installer); 3] = [
    ("current", "current.txt", venv),
    ("pinned", "pinned.txt", venv),
    ("npm", "package.json", npm),
];

/// Installs side by side the sets whose lists have changed. Returns the folder of them all.
pub fn install() -> Result<PathBuf> {
    crate::python::install()?;
    let top = cache("e2b-sdks")?;
    link_in_target("e2b-sdks", &top)?;
    std::thread::scope(|scope| {
        let threads = SETS.map(|(name, list, installer)| {
            let (folder, list) = (top.join(name), repository().join("tests/e2b").join(list));
            scope.spawn(move || renew(&folder, &list, installer).map_err(|error| error.to_string()))
        });
        let mut outcomes = threads.into_iter().map(|thread| thread.join());
        outcomes.try_for_each(|outcome| outcome.unwrap_or(Err("an installer panicked".into())))
    })?;
    Ok(top)
}

/// Fills `folder` anew, unless it was filled from the same list.
pub fn renew(folder: &Path, list: &Path, installer: Installer) -> Result {
    let (wanted, record) = (fs::read(list)?, folder.join("installed.txt"));
    if fs::read(&record).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    let _ = fs::remove_dir_all(folder);
    fs::create_dir(folder)?;
    installer(folder, list)?;
    Ok(fs::write(record, wanted)?)
}

fn venv(folder: &Path, list: &Path) -> Result {
    run(Command::new("/usr/bin/python3")
        .args(["-m", "venv", "--without-pip"])
        .arg(folder))?;
    run(crate::python::tool("pip")
        .arg("--python")
        .arg(folder.join("bin/python"))
        .args(["install", "--quiet", "--no-compile", "--requirement"])
        .arg(list))
}

/// Debian 12's Node.js is too old, so without a newer one on `PATH` it comes from conda-forge.
pub fn npm(folder: &Path, list: &Path) -> Result {
    let found = output(Command::new("node").args(["-e", NODE_PROBE])).unwrap_or_default();
    let mut node = PathBuf::from(found.trim());
    if !node.with_file_name("npm").exists() {
        let prefix = folder.join("prefix");
        crate::conda::install(&prefix, &["nodejs=22"]).map_err(|error| {
            format!(
                "the tests' npm packages need Node.js 22 and npm on PATH, or micromamba: {error}"
            )
        })?;
        node = prefix.join("bin/node");
    }
    std::os::unix::fs::symlink(&node, folder.join("node"))?;
    fs::copy(list, folder.join("package.json"))?;
    run(Command::new(&node)
        .arg(node.with_file_name("npm"))
        .args([
            "install",
            "--silent",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
        ])
        .current_dir(folder))
}
