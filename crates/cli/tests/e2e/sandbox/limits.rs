//! Each limit holds and is reported. Every load here stops by itself, and passes under a higher limit.

use serde_json::{Value, json};

use crate::harness::run;

/// The result under the low limit, once the high one has been shown to be enough.
#[track_caller]
fn exceed(flag: &str, low: &str, high: &str, script: &str) -> (i32, Value) {
    let name = json!(flag.trim_start_matches('-').replace('-', "_"));
    let hits = |result: &Value| result["limits_hit"].as_array().unwrap().contains(&name);
    let roomy = run(&["--json", flag, high], script).json();
    assert!(roomy["exit_code"] == 0 && !hits(&roomy), "{roomy}");

    let ran = run(&["--json", flag, low], script);
    assert!(hits(&ran.json()), "{ran:?}");
    (ran.code, ran.json())
}

#[test]
fn memory() {
    let script = "dd if=/dev/zero of=/dev/null bs=64M count=1";
    let (code, result) = exceed("--memory", "32MiB", "256MiB", script);
    assert_eq!((code, &result["status"]), (137, &json!("limit")));
    assert!(result["usage"]["peak_memory_bytes"].as_u64().unwrap() <= 33 << 20);
    run(&["--memory", "32MiB"], script).fails(137, &["memory limit of 32", "--memory"]);
}

#[test]
fn scratch_files_count_as_memory() {
    let (code, _) = exceed(
        "--memory",
        "16MiB",
        "256MiB",
        "head -c 40M /dev/zero >/tmp/big",
    );
    assert_eq!(code, 137);
}

#[test]
fn processes() {
    let script = r#"exec python3 -c '
import os, signal
for count in range(20):
    try:
        os.fork() or signal.pause()
    except BlockingIOError:
        raise SystemExit(f"refused after {count}")'"#;
    let (code, result) = exceed("--processes", "8", "21", script);
    assert_eq!((code, &result["stderr"]), (1, &json!("refused after 7\n")));
    assert!(result["message"].as_str().unwrap().contains("--processes"));
}

#[test]
fn wall_time() {
    let (code, result) = exceed(
        "--wall-time",
        "200ms",
        "2m",
        "trap '' TERM; sleep 2; echo late",
    );
    assert_eq!((code, &result["stdout"]), (124, &json!("")));
    run(&["--wall-time", "200ms"], "sleep 30").fails(124, &["wall_time limit", "--wall-time"]);
}

const SPIN: &str = "exec python3 -Sc 'import time\nwhile time.process_time() < 1: pass\nprint(1)'";

#[test]
fn cpu_time() {
    let (code, result) = exceed("--cpu-time", "200ms", "1m", SPIN);
    assert_eq!((code, &result["stdout"]), (124, &json!("")));
    assert!(result["usage"]["cpu_ms"].as_u64().unwrap() >= 200);
}

#[test]
fn cpus() {
    let result = run(&["--json", "--cpus", "0.05", "--wall-time", "2s"], SPIN).json();
    assert!(
        result["limits_hit"]
            .as_array()
            .unwrap()
            .contains(&json!("cpus")),
        "{result}"
    );
    // A share, so it holds however busy the host is.
    let used = |what: &str| result["usage"][what].as_u64().unwrap();
    assert!(used("cpu_ms") < used("wall_ms") / 5, "{result}");
}

#[test]
fn disk_bytes_over_all_scratch_folders() {
    let script =
        "for folder in . /tmp ~ /dev/shm; do head -c 1M /dev/zero >$folder/f || exit 9; done";
    let (code, result) = exceed("--disk", "3MiB", "8MiB", script);
    assert_eq!(code, 9);
    assert!(result["stderr"].as_str().unwrap().contains("No space left"));
}

#[test]
fn disk_files() {
    let (code, _) = exceed(
        "--disk",
        "1MiB",
        "8MiB",
        "for n in {1..600}; do : >$n || exit 9; done",
    );
    assert_eq!(code, 9);
}

#[test]
fn output() {
    let script = "head -c 40000 /dev/zero; head -c 40000 /dev/zero >&2";
    let (code, result) = exceed("--output", "64KiB", "1MiB", script);
    let length = |stream: &str| result[stream].as_str().unwrap().len();
    assert_eq!((code, length("stdout") + length("stderr")), (137, 65536));
}

#[test]
fn a_limit_that_comes_before_the_command_starts_is_still_a_limit() {
    // The first share of the processor is used up by the set-up.
    run(&["--wall-time", "1ms", "--cpus", "0.01"], "sleep 30").fails(124, &["wall_time limit"]);
}
