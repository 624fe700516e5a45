//! The programs that the tests drive.

use std::process::Command;

use crate::shell::{cache, is_root, link_in_target, repository, run};
use crate::{Result, apt, conda};

/// Debian packages.
const PACKAGES: &[&str] = &[
    // Ordinary work inside a sandbox.
    "e2fsprogs",
    "gcc",
    "git",
    "jq",
    "libc6-dev",
    "nodejs",
    "python3",
    "python3-venv",
    // Root inside, for an ordinary user.
    "uidmap",
    // Clients and servers of the network tests.
    "curl",
    "default-jdk-headless",
    "golang-go",
    "gpg",
    "gpg-agent",
    "pgbouncer",
    "postgresql",
    "python3-grpcio",
    "python3-h2",
    "python3-httpx",
    "python3-pip",
    "python3-requests",
    "python3-websockets",
    // Makers of the files that the scanner's tests judge.
    "openssh-client",
    "openssl",
    "xz-utils",
    "zip",
    // Encrypted backups.
    "age",
    // Partitions between nodes.
    "iproute2",
    "nftables",
    // A disk whose syncs fail.
    "strace",
    // The files in deploy/, and the console.
    "apparmor",
    "chromium",
    "chromium-driver",
    "prometheus",
    "systemd",
    // What an agent does in a sandbox.
    "procps",
    "python3-ipykernel",
    "python3-jupyter-client",
    "python3-matplotlib",
    "python3-pandas",
    // A registry, and the makers of images.
    "docker-registry",
    "mmdebstrap",
    "skopeo",
    "umoci",
    // CPython's own tests.
    "libpython3.11-testsuite",
];

/// For the tests of browsers, besides Chromium.
const BROWSERS: [&str; 2] = ["chromium-headless-shell", "libnss3-tools"];

/// Debian has neither Helm nor an API server, so they come from conda-forge.
const KUBERNETES: [&str; 3] = ["etcd", "kubernetes-helm", "kubernetes-server"];

/// The tests that need those programs.
const KUBERNETES_TESTS: &str = "deploy::chart";

/// Installs what the tests need. Returns the arguments that make a test program leave out
/// the tests whose optional tools are missing.
pub fn install() -> Result<&'static [&'static str]> {
    apt::install(PACKAGES)?;
    crate::python::install()?;
    crate::oidc::install()?;
    if is_root()? {
        debian_image()?;
        crate::e2b::install()?;
    }
    if install_kubernetes()? {
        Ok(&[])
    } else if std::env::var_os("STOCKADE_TEST_EVERYTHING").is_some() {
        Err(left_out().into())
    } else {
        Ok(&["--skip", KUBERNETES_TESTS])
    }
}

/// Installs what `cargo xtask programs` needs: all of the above, and the `needs` of its cases.
pub fn install_programs() -> Result {
    install()?;
    share_toolchain()?;
    let mut packages = Vec::from(BROWSERS.map(String::from));
    for name in ["everyday.toml", "programs.toml"] {
        let path = repository().join("crates/cli/tests/e2e/heavy").join(name);
        let cases: toml::Table = std::fs::read_to_string(path)?.parse()?;
        let needs = cases.values().filter_map(|case| case.get("needs"));
        for list in needs {
            packages.extend(list.clone().try_into::<Vec<String>>()?);
        }
    }
    apt::install(&packages.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Copies cargo and rustc to where the ordinary user can run them. Root's own are in its home.
fn share_toolchain() -> Result {
    if !is_root()? {
        return Ok(());
    }
    let copy = r#"cd "$(rustc --print sysroot)" && cp -a --update --reflink=auto bin lib "$0""#;
    run(Command::new("sh").args(["-c", copy]).arg(cache("rust")?))
}

/// What to tell a developer when [`install`] has returned arguments.
pub fn left_out() -> String {
    format!(
        "`{KUBERNETES_TESTS}` cannot run here. It needs etcd, helm and kube-apiserver on PATH, \
         or micromamba to install them from conda-forge ({})",
        KUBERNETES.join(" ")
    )
}

/// Builds the Debian image, unless the same script has built it. Building it takes root.
pub fn debian_image() -> Result {
    let folder = cache("images")?;
    let script = repository().join("xtask/debian-image.sh");
    let (wanted, record) = (std::fs::read(&script)?, folder.join("built-by.sh"));
    if std::fs::read(&record).is_ok_and(|built_by| built_by == wanted) {
        return Ok(());
    }
    run(Command::new(script).arg(folder))?;
    Ok(std::fs::write(record, wanted)?)
}

/// Returns false if the programs are not there and cannot be installed.
fn install_kubernetes() -> Result<bool> {
    let prefix = cache("kubernetes")?.join("prefix");
    link_in_target("kubernetes", &prefix)?;
    let search = std::env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> = std::env::split_paths(&search)
        .chain([prefix.join("bin")])
        .collect();
    let found = |program: &str| folders.iter().any(|folder| folder.join(program).exists());
    if ["etcd", "helm", "kube-apiserver"].into_iter().all(found) {
        return Ok(true);
    }
    if !found("micromamba") {
        return Ok(false);
    }
    conda::install(&prefix, &KUBERNETES)?;
    Ok(true)
}
