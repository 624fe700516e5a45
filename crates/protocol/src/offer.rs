//! The tasks that a caller may run, described for a program or a model.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stockade_policy::{
    Action, Caller, Command, Decider, Limits, Node, Param, ParamType, PolicySet, TaskRequest,
};
use utoipa::ToSchema;

/// One task that the caller may run.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize, ToSchema)]
pub struct Offer {
    /// Its name.
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// A JSON Schema of its parameters. Null when it takes a free command.
    #[schema(value_type = Option<Object>)]
    pub params: Option<Map<String, Value>>,
    /// Its limits.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub limits: Limits,
    /// The hosts that some permit lets it reach. A forbid or a condition may narrow that.
    pub hosts: BTreeSet<String>,
    /// The packages that some permit lets it install, likewise.
    pub packages: BTreeSet<String>,
    /// The image that it runs in, if it names one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

impl Offer {
    /// The tasks that `caller` may run on at least one of `nodes`, by name.
    pub fn list(policies: &PolicySet, caller: &Caller, nodes: &[Node]) -> Vec<Self> {
        let offer = |name: &str, node| {
            let decider = policies.decider(Some(name), caller, node).ok()?;
            let ahead = decider.with_any_verdict().assuming_approval();
            ahead.admit(&TaskRequest::default()).ok()?;
            Some(Self::of(&decider))
        };
        policies
            .tasks()
            .filter_map(|task| nodes.iter().find_map(|node| offer(&task.name, node)))
            .collect()
    }

    fn of(decider: &Decider) -> Self {
        let task = decider.task();
        let permitted = |actions: &[Action]| {
            let entitlements = decider.entitlements(actions).into_iter();
            let permits = entitlements.filter(|each| each.permits);
            permits.map(|each| each.resource).collect()
        };
        Self {
            name: task.name.clone(),
            description: task.description.clone(),
            params: task.command.as_ref().map(params_schema),
            limits: task.limits,
            hosts: permitted(&[Action::Connect, Action::Request]),
            packages: permitted(&[Action::Install]),
            image: task.image.as_ref().map(ToString::to_string),
        }
    }
}

fn params_schema(command: &Command) -> Map<String, Value> {
    let params = command.params.iter();
    let properties: BTreeMap<_, _> = params
        .clone()
        .map(|(name, param)| (name, schema(param)))
        .collect();
    let required: Vec<_> = params
        .filter(|(_, param)| param.default.is_none())
        .map(|(name, _)| name)
        .collect();
    object([
        ("type", json!("object")),
        ("properties", json!(properties)),
        ("required", json!(required)),
        ("additionalProperties", json!(false)),
    ])
}

fn schema(param: &Param) -> Map<String, Value> {
    let text = ("type", json!("string"));
    // What the schema cannot say goes into the description.
    let mut rules = Vec::new();
    let mut schema = match &param.kind {
        ParamType::String { max_length, .. } => object([
            text,
            ("maxLength", json!(max_length)),
            ("pattern", json!(param.portable_pattern())),
        ]),
        ParamType::Integer(range) => {
            let bound = |bound: &i64| {
                json!(Some(bound).filter(|bound| ![i64::MIN, i64::MAX].contains(bound)))
            };
            object([
                ("type", json!("integer")),
                ("minimum", bound(range.start())),
                ("maximum", bound(range.end())),
            ])
        }
        ParamType::Boolean => object([("type", json!("boolean"))]),
        ParamType::Enum(values) => object([text, ("enum", json!(values))]),
        ParamType::Path => {
            rules.push("a path relative to /workspace".to_owned());
            object([text])
        }
    };
    let unsaid = param
        .whole_pattern()
        .filter(|_| !schema.contains_key("pattern"));
    rules.extend(unsaid.map(|pattern| format!("it must match the regular expression {pattern}")));
    let description = match (&param.description, rules.join("; ")) {
        (given, rules) if rules.is_empty() => given.clone(),
        (Some(given), rules) => Some(format!("{given} ({rules})")),
        (None, rules) => Some(rules),
    };
    let default = param.default.as_ref().map(|default| match param.kind {
        ParamType::Integer(_) | ParamType::Boolean => default.parse().unwrap_or(Value::Null),
        _ => json!(default),
    });
    schema.extend(object([
        ("description", json!(description)),
        ("default", json!(default)),
    ]));
    schema
}

/// An object of the members that are not null.
fn object<const N: usize>(members: [(&str, Value); N]) -> Map<String, Value> {
    let members = members.into_iter().filter(|(_, value)| !value.is_null());
    members
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}
