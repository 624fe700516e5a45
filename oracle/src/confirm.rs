//! Puts a counterexample to Cedar's own authorizer, with nothing of Stockade's in between.

use cedar_policy::{Authorizer, Context, Decision, Entities, EntityUid, PolicySet, Request};
use jiff::{Timestamp, tz};
use serde_json::{Value, json};
use stockade_policy::{ByteSize, Counterexample, TimeSpan};

use crate::Result;
use crate::vocabulary::lineage;

/// Whether each of `policies` allows it.
pub fn by_cedar(example: &Counterexample, policies: [&PolicySet; 2]) -> Result<bool> {
    let text = &*example.resource;
    let (place, port) = text.rsplit_once(':').unwrap_or((text, "443"));
    let (name, host) = place.split_once('@').unwrap_or((place, place));
    let kind = match example.action {
        "run" => "Task",
        "read" | "write" => "Path",
        "useSecret" => "Secret",
        "install" => "Package",
        "release" => "Finding",
        _ => "Host",
    };
    let (task, caller) = (
        uid("Task", &example.task),
        uid("Caller", &example.caller.name),
    );
    let groups = example
        .caller
        .groups
        .iter()
        .map(|group| uid("Group", group));
    let task_groups = (example.task == "a").then(|| uid("TaskGroup", "g"));
    let mut entities = vec![
        json!({"uid": task, "attrs": {}, "parents": Vec::from_iter(task_groups)}),
        json!({"uid": caller, "attrs": {}, "parents": Vec::from_iter(groups)}),
        json!({"uid": uid("Node", &example.node.name), "attrs": {}, "parents": [], "tags": example.node.labels}),
    ];
    let tree = if kind == "Path" { kind } else { "Host" };
    let above = lineage(tree, host)
        .into_iter()
        .filter(|other| other != host);
    let above = Vec::from_iter(above.map(|name| uid(tree, &name)));
    entities.push(json!({"uid": uid(tree, host), "attrs": {}, "parents": above}));
    let entities = Entities::from_json_value(entities.into(), None)?;

    let principal = if example.action == "run" {
        caller
    } else {
        task
    };
    let request = Request::new(
        EntityUid::from_json(principal)?,
        EntityUid::from_json(uid("Action", example.action))?,
        EntityUid::from_json(uid(kind, name))?,
        Context::from_json_value(context(example, host, port.parse()?)?, None)?,
        None,
    )?;
    Ok(policies.iter().all(|policies| {
        let answer = Authorizer::new().is_authorized(&request, policies, &entities);
        answer.decision() == Decision::Allow && answer.diagnostics().errors().count() == 0
    }))
}

/// A context with the keys of every action. What the example leaves out has `explain`'s default.
fn context(example: &Counterexample, host: &str, port: u16) -> Result<Value> {
    let given =
        |key: &str, usual: &str| example.context.get(key).map_or(usual.into(), String::clone);
    let call = |function: &str, text: String| json!({"__extn": {"fn": function, "arg": text}});
    let time: Timestamp = given("now", &Timestamp::now().to_string()).parse()?;
    let wall = tz::Offset::from_seconds(5 * 3600 + 1800)?.to_datetime(time);
    let TimeSpan(age) = given("age", "0s").parse()?;
    let verdict = given("verdict", "none");
    let usual_age = if verdict == "none" { "36500d" } else { "0s" };
    let TimeSpan(verdict_age) = given("verdict_age", usual_age).parse()?;
    let ByteSize(memory) = given("memory", "2GiB").parse()?;
    Ok(json!({
        "caller": {"__entity": uid("Caller", &example.caller.name)},
        "node": {"__entity": uid("Node", &example.node.name)},
        "host": {"__entity": uid("Host", host)},
        "now": {
            "time": call("datetime", time.strftime("%Y-%m-%dT%H:%M:00Z").to_string()),
            "hour": wall.hour(),
            "minute": wall.minute(),
            "weekday": wall.strftime("%A").to_string().to_lowercase(),
        },
        "limits": {"processes": given("processes", "512").parse::<i64>()?, "memory_bytes": memory},
        "port": port,
        "address": call("ip", given("address", "10.0.0.1")),
        "method": given("method", "GET"),
        "path": given("path", "/"),
        "query": given("query", ""),
        "version": given("version", ""),
        "binary": given("binary", "true") == "true",
        "age": call("duration", format!("{age}ms")),
        "verdict": verdict,
        "verdict_age": call("duration", format!("{verdict_age}ms")),
    }))
}

fn uid(kind: &str, id: &str) -> Value {
    json!({"type": kind, "id": id})
}
