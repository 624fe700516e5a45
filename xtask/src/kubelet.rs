//! `cargo xtask images` and `cargo xtask kubelet`: the container images, and the chart's pods under a
//! real kubelet in a guest.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cargo::{DIST, build};
use crate::shell::{Scratch, cache, is_root, repository, run};
use crate::{Result, apt, conda, needs, vm};

const KUBERNETES: [&str; 5] = [
    "etcd",
    "kubernetes-client=1.34",
    "kubernetes-helm",
    "kubernetes-node=1.34",
    "kubernetes-server=1.34",
];

pub fn images(args: &[&str]) -> Result {
    let binary = binary(args, &["build", DIST, "--package=stockade"])?;
    let folder = repository().join("target/images");
    fs::create_dir_all(&folder)?;
    build_images(&binary, &folder)?;
    for image in ["server.tar", "node.tar"] {
        println!("{}", folder.join(image).display());
    }
    Ok(())
}

pub fn main(args: &[&str]) -> Result {
    let binary = binary(args, &["build", "--package=stockade"])?;
    let job = Scratch::new("kubelet")?;
    // The guest would take minutes to unpack the symbols.
    let stripped = job.0.join("stockade");
    run(Command::new("strip").arg("-o").args([&stripped, &binary]))?;
    build_images(&stripped, &job.0)?;
    let rig = vm::prepare()?;
    let (programs, disk) = prepare_tools(&rig)?;
    // None of the caller's settings, which could lead to a real cluster.
    let path = format!("{}:/usr/sbin:/usr/bin", programs.display());
    run(Command::new("unshare")
        .env_clear()
        .env("PATH", path)
        .args(["--net", "--pid", "--mount-proc", "--kill-child"])
        .args([&script("cluster.sh"), &rig, &disk, &job.0])
        .stdin(std::process::Stdio::null()))
}

/// The binary that the arguments name, or else the one that Cargo builds.
fn binary(args: &[&str], cargo: &[&str]) -> Result<PathBuf> {
    if !is_root()? {
        return Err("building the images needs root".into());
    }
    match args {
        [] => build(cargo)?.program("stockade"),
        [path] => Ok(fs::canonicalize(path).map_err(|error| format!("{path}: {error}"))?),
        _ => Err("name at most one binary".into()),
    }
}

fn build_images(binary: &Path, folder: &Path) -> Result {
    apt::install(&["buildah", "mmdebstrap", "umoci"])?;
    needs::debian_image()?;
    // Whatever buildah mounts goes away with this namespace.
    run(Command::new("unshare")
        .arg("--mount")
        .arg(script("images.sh"))
        .args([cache("buildah")?, cache("images")?.join("layout")])
        .args([binary, folder]))
}

/// The folder of Kubernetes's programs, and the guest's disk of tools.
fn prepare_tools(rig: &Path) -> Result<(PathBuf, PathBuf)> {
    apt::install(&["iproute2", "kmod", "openssl", "python3"])?;
    let mut hasher = DefaultHasher::new();
    (fs::read(script("tools.sh"))?, KUBERNETES, rig).hash(&mut hasher);
    let folder = cache(&format!("kubelet-{:016x}", hasher.finish()))?;
    let (prefix, disk) = (folder.join("prefix"), folder.join("tools.img"));
    let programs = prefix.join("bin");
    if !folder.join("ready").exists() {
        conda::install(&prefix, &KUBERNETES)?;
        run(Command::new(script("tools.sh")).args([rig, &programs, &disk]))?;
        fs::write(folder.join("ready"), "")?;
    }
    Ok((programs, disk))
}

fn script(name: &str) -> PathBuf {
    repository().join("xtask/kubelet").join(name)
}
