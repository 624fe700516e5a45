//! Real pip, uv, npm and cargo against the registries of `server.py`.

use std::process::Command;

use super::world::{TOKEN, World, assert_has};
use crate::harness::{Finish, Ran};

/// Ends every script: the packages' install scripts leave this file.
const THEN_SHOW_SCRIPTS: &str = "; code=$?; cat /workspace/script-ran 2>/dev/null; exit $code";

/// Runs `script` with the registry `kind` at `path`, and an `install` permit with `condition`.
pub fn install(
    world: &World,
    (kind, path): (&str, &str),
    condition: &str,
    flags: &[&str],
    script: &str,
) -> Ran {
    let cedar = format!(
        r#"permit (principal, action == Action::"install", resource) when {{ {condition} }};
           permit (principal, action == Action::"execute", resource in Path::"/workspace");"#
    );
    let settings = format!(
        "[registries.{kind}]\nurl = 'https://api.test:{}/{path}'\nsecret = 'TOKEN'",
        world.https
    );
    let policies = world.policies(&cedar, &settings);
    world
        .command(
            &[&["--policies", &policies], flags].concat(),
            &format!("{script}{THEN_SHOW_SCRIPTS}"),
        )
        .finish()
}

/// The tool itself must fail and name the package, and no install script may have run.
#[track_caller]
pub fn assert_refused(ran: &Ran, package: &str) {
    assert_ne!(ran.code, 0, "{ran:?}");
    assert_has(&ran.stdout, package.split_once('/').unwrap().1);
    assert_has(&ran.stderr, &format!("install {package}"));
    assert!(!ran.stdout.contains("SCRIPT-RAN"), "{ran:?}");
}

fn assert_python_tool_works(flags: &[&str], tool: &str) {
    let world = World::start();
    let approved = r#"resource in [Package::"pypi/good", Package::"pypi/helper", Package::"pypi/needy", Package::"pypi/scripted"]
                      && context.binary && context.version == "1.0""#;
    let run = |condition, rest| {
        install(
            &world,
            ("pypi", "simple"),
            condition,
            flags,
            &format!("{tool} --target . 2>&1 {rest}"),
        )
    };
    let imported = run(
        approved,
        "-q good && /usr/bin/python3 -c 'import good, helper; print(good.VERSION)'",
    );
    assert_eq!(imported.ok().lines().last(), Some("1.0"));
    assert_refused(&run(approved, "needy"), "pypi/unapproved");
    assert_refused(&run(approved, "scripted"), "pypi/scripted");
    assert!(!world.requests().contains("unapproved") && !world.requests().contains("scripted-1.0"));
    assert_has(
        &run(r#"resource == Package::"pypi/scripted""#, "scripted").stdout,
        "SCRIPT-RAN",
    );
}

#[test]
fn pip() {
    assert_python_tool_works(&[], "/usr/bin/python3 -m pip install");
}

#[test]
fn uv() {
    // Where `cargo xtask test` puts it.
    let tools = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/test-tools/bin");
    let find = format!("PATH='{tools}':$PATH; realpath \"$(command -v uv)\"");
    let found = Command::new("sh").args(["-c", &find]).finish();
    assert_python_tool_works(
        &["--exec", found.ok()],
        &format!("{} pip install --python /usr/bin/python3", found.ok()),
    );
}

#[test]
fn npm() {
    let world = World::start();
    let approved =
        r#"resource != Package::"npm/unapproved" && context.binary && context.version like "1.*""#;
    let run = |condition, rest| {
        install(
            &world,
            ("npm", "npm"),
            condition,
            &["--tool", "node"],
            &format!("npm install 2>&1 {rest}"),
        )
    };
    assert_eq!(
        run(
            approved,
            "good >/dev/null && node -p 'require(\"good\") + require(\"@acme/helper\")'"
        )
        .ok(),
        "1.0.01.0.0"
    );
    assert_has(&world.requests(), &format!("GET /npm/good Bearer {TOKEN}"));
    assert_refused(&run(approved, "needy"), "npm/unapproved");
    assert_refused(&run(approved, "scripted"), "npm/scripted");
    assert_refused(&run(approved, "sneaky"), "npm/sneaky");
    assert!(!world.requests().contains("unapproved"));
    assert_has(
        run(r#"resource == Package::"npm/scripted""#, "scripted").ok(),
        "SCRIPT-RAN",
    );
}

#[test]
fn npm_ci_needs_only_allow_registry() {
    let world = World::start();
    let (project, registry) = (
        world.files.folder("project"),
        format!("http://127.0.0.1:{}/npm/", world.http),
    );
    let settings = world.files.file(
        "npmrc",
        format!("registry={registry}\ncache={}", world.files.path("cache")),
    );
    let on_this_host = |command: &mut Command| {
        for (name, _) in
            std::env::vars().filter(|(name, _)| name.to_lowercase().starts_with("npm_config_"))
        {
            command.env_remove(name);
        }
        command
            .env("npm_config_userconfig", &settings)
            .current_dir(&project)
            .finish()
    };
    world
        .files
        .file("project/package.json", r#"{"dependencies": {"good": "1"}}"#);
    let lock = [
        "install",
        "--package-lock-only",
        "--no-audit",
        "--no-update-notifier",
        "--no-omit-lockfile-registry-resolved",
    ];
    on_this_host(Command::new("npm").args(lock)).ok();
    assert_has(
        &std::fs::read_to_string(format!("{project}/package-lock.json")).unwrap(),
        &registry,
    );

    let script = "npm ci --fetch-retries 0 >&2 && node -p 'require(\"good\")'";
    let flags = ["--in", ".", "--tool", "node", "--allow-registry", "npm"];
    assert_eq!(
        on_this_host(&mut world.command(&flags, script)).ok(),
        "1.0.0"
    );
    let without = format!("export npm_config_registry={registry}; {script}");
    on_this_host(&mut world.command(&flags[..4], &without)).fails(1, &["ECONNREFUSED"]);
}

#[test]
fn allow_registry_finds_pips_index_and_says_how_to_name_cargos() {
    let world = World::start();
    let settings = world.files.file(
        "pip.conf",
        format!(
            "[global]\nindex-url = http://user:pass-word@localhost:{}/simple",
            world.http
        ),
    );
    let mut pip = world.command(
        &["--allow-registry", "pypi"],
        "env; /usr/bin/python3 -m pip install --target . helper",
    );
    pip.env("PIP_CONFIG_FILE", settings)
        .env_remove("PIP_INDEX_URL")
        .env_remove("UV_DEFAULT_INDEX")
        .env_remove("UV_INDEX_URL");
    let ran = pip.finish();
    assert_has(ran.ok(), "Successfully installed helper-1.0");
    assert!(!ran.stdout.contains("pass-word"));
    assert_has(
        &world.requests(),
        "GET /simple/helper/ Basic dXNlcjpwYXNzLXdvcmQ=",
    );

    let mut cargo = world.command(&["--allow-registry", "cargo"], "true");
    cargo
        .env("CARGO_HOME", world.files.folder("empty"))
        .env_remove("CARGO_REGISTRIES_CRATES_IO_INDEX");
    cargo
        .finish()
        .fails(125, &["name no cargo registry", "hint"]);
}

#[test]
fn cargo() {
    let world = World::start();
    let run = |condition, dependency| {
        let script = format!(
            r#"mkdir src; echo 'fn main() {{ println!("{{}}", {dependency}::VERSION) }}' > src/main.rs
            printf '[package]\nname = "app"\nedition = "2021"\n[dependencies]\n{dependency} = "1"' > Cargo.toml
            cargo run -q 2>&1"#
        );
        install(
            &world,
            ("cargo", "cargo"),
            condition,
            &["--tool", "rust"],
            &script,
        )
    };
    let approved = r#"resource == Package::"cargo/good" && context.version == "1.0.0""#;
    assert_eq!(run(approved, "good").ok(), "1.0.0");
    assert_refused(&run(approved, "unapproved"), "cargo/unapproved");
    assert!(!world.requests().contains("unapproved"));
    assert_has(
        run(r#"resource in Registry::"cargo""#, "unapproved").ok(),
        "SCRIPT-RAN",
    );
}
