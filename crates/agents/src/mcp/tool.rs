//! A task as a model sees it: a name, a description and a schema.

use std::collections::BTreeSet;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};
use stockade_policy::LimitRule;
use stockade_protocol::offer::Offer;
use stockade_protocol::run::RunRequest;

use super::arguments::{INPUT_FILES, INPUT_FILES_BASE64};

/// Clients allow 64 characters, and add a prefix of their own.
const LONGEST_NAME: usize = 48;
const MOST_NAMED: usize = 20;

#[derive(Clone, PartialEq)]
pub(super) struct TaskTool {
    pub(super) name: String,
    pub(super) offer: Offer,
}

impl TaskTool {
    /// Gives each task a name that every client accepts. A task whose own name is one keeps it.
    pub(super) fn list(mut offers: Vec<Offer>) -> Vec<Self> {
        offers.sort_by_key(|offer| acceptable(&offer.name) != offer.name);
        let mut taken = BTreeSet::new();
        let name = |offer: Offer| Self {
            name: free_name(&acceptable(&offer.name), &mut taken),
            offer,
        };
        offers.into_iter().map(name).collect()
    }

    pub(super) fn describe(&self, base: &RunRequest) -> Tool {
        Tool::new(
            self.name.clone(),
            self.description(base),
            self.input_schema(),
        )
        .with_annotations(ToolAnnotations::new().open_world(self.has_network()))
    }

    pub(super) fn has_network(&self) -> bool {
        !(self.offer.hosts.is_empty() && self.offer.packages.is_empty())
    }

    pub(super) fn has_param(&self, name: &str) -> bool {
        let params = self
            .offer
            .params
            .as_ref()
            .and_then(|schema| schema.get("properties"));
        params.is_some_and(|params| params.get(name).is_some())
    }

    /// The image of its sandbox. The server's `--image` is for tasks with a free command.
    pub(super) fn image(&self, base: &RunRequest) -> Option<String> {
        let asked = base.image.as_ref().filter(|_| self.offer.params.is_none());
        asked.map(ToString::to_string).or(self.offer.image.clone())
    }

    fn description(&self, base: &RunRequest) -> String {
        let Offer {
            description,
            params,
            limits,
            hosts,
            packages,
            ..
        } = &self.offer;
        let limits = limits.with(&base.limits, LimitRule::Set).unwrap_or(*limits);
        let limits = limits
            .described()
            .map(|(name, _, value)| format!("{name} {value}"));
        let life = match params {
            Some(_) => "Each call gets a new sandbox, and sees no file of another call.".to_owned(),
            None => format!(
                "Runs a line of bash in a sandbox. Its files and background processes last from call \
                 to call, until it has been idle for {} or reaches a limit. The limits cover its whole life.",
                base.open.unwrap_or_default().idle_time()
            ),
        };
        let network = match named(hosts) {
            Some(hosts) => format!("It can reach these hosts at most: {hosts}."),
            None => "It can reach no host.".to_owned(),
        };
        let lines = [
            description.clone(),
            Some(life),
            self.image(base)
                .map(|image| format!("It runs in the image {image}.")),
            Some("Files written to /output are scanned and returned: images as images, and other binary files as resources.".to_owned()),
            Some(format!("Limits: {}.", limits.join(", "))),
            Some(network),
            named(packages)
                .map(|packages| format!("It can install these packages at most: {packages}.")),
        ];
        Vec::from_iter(lines.into_iter().flatten()).join("\n")
    }

    fn input_schema(&self) -> JsonObject {
        let mut schema = self.offer.params.clone().unwrap_or_else(|| {
            object(json!({
                "type": "object",
                "properties": {
                    "command": { "type": "string", "description": "The command, for `bash -c`" },
                    "timeout_seconds": { "type": "integer", "minimum": 1, "description": "Kill the command after this time, and keep the sandbox" },
                },
                "required": ["command"],
                "additionalProperties": false,
            }))
        });
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            for (name, kind, content) in [
                (INPUT_FILES, "Text", "content"),
                (INPUT_FILES_BASE64, "Binary", "bytes in base64"),
            ] {
                let description = format!(
                    "{kind} files to write first: each path, relative to the working directory, with its {content}"
                );
                properties.entry(name).or_insert(json!({
                    "type": "object",
                    "additionalProperties": { "type": "string" },
                    "description": description,
                }));
            }
        }
        schema
    }
}

/// `stem`, with a number if that is taken. The name is then taken too.
pub(super) fn free_name(stem: &str, taken: &mut BTreeSet<String>) -> String {
    let numbered = (2..).map(|number: usize| format!("{stem}_{number}"));
    let mut names = [stem.to_owned()].into_iter().chain(numbered);
    names
        .find(|name| taken.insert(name.clone()))
        .unwrap_or_default()
}

fn acceptable(name: &str) -> String {
    let keep = |c: char| {
        if c.is_ascii_alphanumeric() || c == '-' {
            c
        } else {
            '_'
        }
    };
    name.chars().take(LONGEST_NAME).map(keep).collect()
}

fn named(names: &BTreeSet<String>) -> Option<String> {
    let more = names.len().saturating_sub(MOST_NAMED);
    let rest = (more > 0).then(|| format!("and {more} more"));
    let shown: Vec<_> = names.iter().take(MOST_NAMED).cloned().chain(rest).collect();
    (!shown.is_empty()).then(|| shown.join(", "))
}

pub(super) fn object(value: Value) -> JsonObject {
    match value {
        Value::Object(object) => object,
        _ => JsonObject::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_acceptable_and_distinct() {
        let offer = |name: &str| Offer {
            name: name.to_owned(),
            description: None,
            params: None,
            limits: Default::default(),
            hosts: BTreeSet::new(),
            packages: BTreeSet::new(),
            image: None,
        };
        let tools = TaskTool::list(["a b", "a/b", "a_b", "é"].map(offer).into());
        let names: Vec<_> = tools
            .iter()
            .map(|tool| (&*tool.offer.name, &*tool.name))
            .collect();
        assert_eq!(
            names,
            [
                ("a_b", "a_b"),
                ("a b", "a_b_2"),
                ("a/b", "a_b_3"),
                ("é", "_")
            ]
        );
    }
}
