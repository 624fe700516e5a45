//! Very many runs of mixed kinds, to see whether either daemon holds on to something of each.

use std::fs::{self, File};
use std::process::Command;

use super::node::{SETTLE, in_parallel, task_cgroups};
use super::up::{Connection, Daemon, TRUE, Up, eventually, succeeded};
use super::{Bench, usual};
use crate::shell::{cache, output, run};
use crate::{Result, apt, needs};

const STEPS: usize = 12;
const STEP: usize = 25_000;
const AT_ONCE: usize = 6;
/// One run in so many saves a snapshot of its own, starts from it, and removes it.
const SAVES_EVERY: usize = 500;

/// Added to the built-in policy.
const RULES: &str = r#"
permit (principal, action in [Action::"useImage", Action::"snapshot", Action::"restore"], resource);
permit (principal == Task::"online", action == Action::"connect", resource == Host::"api.example.com")
when { context.port == 443 };
"#;
const TASKS: &str = "[tasks.online]\ngroups = [\"code\"]\n";

/// Each request, with a part of its result. Capitals stand for an image and a snapshot.
#[rustfmt::skip]
const KINDS: [(&str, &str); 12] = [
    (TRUE, r#""exit_code":0"#),
    (r#"{"argv": ["/bin/false"]}"#, r#""exit_code":1"#),
    (r#"{"argv": ["absent"]}"#, r#""exit_code":127"#),
    (r#"{"argv": ["sh", "-c", "sleep 9 & kill -9 $$"]}"#, r#""status":"signaled""#),
    (r#"{"argv": ["sleep", "9"], "limits": {"wall_time": "5ms"}}"#, r#""status":"limit""#),
    (r#"{"argv": ["yes"], "limits": {"output": "1KiB"}}"#, r#""status":"limit""#),
    (r#"{"argv": ["/bin/true"], "cwd": "/absent"}"#, r#""status":"invalid""#),
    (r#"{"task": "absent"}"#, r#""status":"invalid""#),
    (r#"{"argv": ["/bin/true"], "limits": {"memory": "1TiB"}}"#, r#""status":"invalid""#),
    (r#"{"task": "online", "argv": ["sh", "-c", "echo 42 >/output/a"]}"#, r#""released":true"#),
    (r#"{"argv": ["/bin/true"], "image": "IMAGE"}"#, r#""exit_code":0"#),
    (r#"{"argv": ["cat", "file"], "from": "SNAPSHOT"}"#, r#""stdout":"kept\n""#),
];

pub fn mixed_runs(bench: &Bench) -> Result {
    let (_registry, image) = serve_image(bench)?;
    let policies = usual::folder(
        bench,
        "soak",
        &[("soak.cedar", RULES), ("soak.toml", TASKS)],
    )?;
    let up = Up::start(bench, "soak", 64, &["--policies", &policies])?;
    let snapshot = save(&mut up.connect()?, "{}", "kept")?;
    let requests = KINDS.map(|(request, expected)| {
        let request = request.replace("IMAGE", &image);
        (request.replace("SNAPSHOT", &snapshot), expected)
    });
    let in_image = format!(r#"{{"image": "{image}"}}"#);
    println!("\nRuns of mixed kinds; each must return its own result");
    for done in (1..=STEPS).map(|step| step * STEP) {
        let one = |connection: &mut Connection<'_>, number: usize| {
            if number.is_multiple_of(SAVES_EVERY) {
                save_and_restore(connection, &in_image, &format!("{done}-{number}"))?;
            }
            let (request, expected) = requests.get(number % KINDS.len()).ok_or("no kind")?;
            match connection.run_with_key(request, &format!("{done}-{number}"))? {
                (_, result) if result.contains(expected) => Ok(()),
                other => Err(format!("{request} gave {other:?}").into()),
            }
        };
        let time = in_parallel(AT_ONCE, STEP, || up.connect(), one)?;
        std::thread::sleep(SETTLE);
        println!("  after {done:>6}, in {time:.0?}:{}", holdings(&up)?);
    }
    Ok(())
}

fn holdings(up: &Up) -> Result<String> {
    let mut text = String::new();
    for (name, daemon) in [("node", &up.node), ("server", &up.server)] {
        let (resident, own) = (daemon.memory("VmRSS")?, daemon.memory("RssAnon")?);
        let descriptors = daemon.descriptors()?;
        text += &format!(" {name} {resident:.1} MiB, {own:.1} its own, {descriptors} descriptors;");
    }
    let mounts = fs::read_to_string("/proc/self/mountinfo")?.lines().count();
    let cgroups = task_cgroups()?;
    Ok(format!("{text} {mounts} mounts, {cgroups} task cgroups"))
}

fn save_and_restore(connection: &mut Connection<'_>, sandbox: &str, text: &str) -> Result {
    let snapshot = save(connection, sandbox, text)?;
    let request = format!(r#"{{"argv": ["grep", "-qx", "{text}", "file"], "from": "{snapshot}"}}"#);
    succeeded(connection.run(&request)?)?;
    connection.delete(&format!("/v1/snapshots/{snapshot}"))
}

/// Opens the `sandbox`, writes `text` to a file there, and returns the id of its snapshot.
fn save(connection: &mut Connection<'_>, sandbox: &str, text: &str) -> Result<String> {
    connection.post("/v1/sandboxes", sandbox, "")?;
    let sandbox = connection.opened()?;
    let write = format!(r#"{{"exec": {{"argv": ["sh", "-c", "echo {text} >file"]}}}}"#);
    connection.operate(&sandbox, &write)?;
    let saved = connection.operate(&sandbox, r#"{"snapshot": {}}"#)?;
    connection.operate(&sandbox, r#""close""#)?;
    let saved: serde_json::Value = serde_json::from_str(&saved)?;
    let id = saved.pointer("/snapshot/id").and_then(|id| id.as_str());
    Ok(id.ok_or(format!("no snapshot in {saved}"))?.to_owned())
}

/// A registry on loopback, and the reference of Debian's image there.
fn serve_image(bench: &Bench) -> Result<(Daemon, String)> {
    apt::install(&["docker-registry", "mmdebstrap", "skopeo", "umoci"])?;
    needs::debian_image()?;
    let [data, settings, log] =
        ["registry", "registry.yml", "registry.log"].map(|name| bench.scratch.0.join(name));
    let text = format!(
        "version: 0.1\nhttp: {{addr: '127.0.0.1:0'}}\nstorage: {{filesystem: {{rootdirectory: {data:?}}}}}\n"
    );
    fs::write(&settings, text)?;
    let (log_file, mut serve) = (File::create(&log)?, Command::new("docker-registry"));
    serve
        .arg("serve")
        .arg(settings)
        .stdout(log_file.try_clone()?);
    let registry = Daemon(serve.stderr(log_file).spawn()?);
    let address = eventually("the registry listens", || {
        let log = fs::read_to_string(&log).ok()?;
        let rest = log.split_once("listening on ")?.1;
        Some(rest.split_once(['"', ','])?.0.to_owned())
    })?;
    let layout = format!("oci:{}/layout:base", cache("images")?.display());
    run(Command::new("skopeo")
        .args([
            "copy",
            "--quiet",
            "--preserve-digests",
            "--dest-tls-verify=false",
        ])
        .args([&layout, &format!("docker://{address}/debian")]))?;
    let digest = output(Command::new("skopeo").args(["inspect", "--format={{.Digest}}", &layout]))?;
    Ok((registry, format!("{address}/debian@{}", digest.trim())))
}
