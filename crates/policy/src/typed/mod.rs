//! Typed operations: a fixed command whose placeholders take checked values.

mod argument;
mod param;
mod portable;
mod position;
mod programs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use param::{Param, ParamType};
use position::{Position, Word, positions};
use programs::Role;

use crate::invalid::{Invalid, choices, quote};
use crate::name::{SandboxPath, check_variable_name};
use crate::report::Report;
use crate::source::Place;
use crate::table::{Entry, Table};

const MAX_ARGUMENTS: usize = 256;
const MAX_PARAMS: usize = 64;

/// A task's fixed command.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// The arguments as written, placeholders included.
    pub template: Vec<String>,
    /// The parameters, by name.
    pub params: BTreeMap<String, Param>,
    /// What the program makes of each argument.
    positions: Vec<Position>,
    runs_code: bool,
    refusal: Option<Invalid>,
}

/// A command with its placeholders filled.
pub(crate) struct Bound {
    pub argv: Vec<String>,
    /// Each parameter that names a file, with its value relative to the workspace.
    pub workspace_paths: Vec<(String, String)>,
}

impl Command {
    /// Reads the keys `command` and `params` of a task.
    pub(crate) fn read(task: &mut Table<'_>, runs_code: bool) -> Option<Self> {
        let (report, before) = (task.report, task.report.error_count());
        let declared = task.named("params");
        let Some(entry) = task.entry("command") else {
            let problem = Invalid::new(
                "this task has parameters but no `command`",
                "add one, such as command = [\"wc\", \"--\", \"{file}\"]",
            );
            declared
                .first()
                .inspect(|first| report.error(&first.key_place, problem));
            return None;
        };
        let whole = entry.place.clone();
        let items = read_arguments(entry, declared.len(), report)?;
        let template: Vec<String> = items.iter().filter_map(Entry::value).collect();
        let mut params = BTreeMap::new();
        for entry in declared {
            let (name, place) = (entry.key.clone(), entry.key_place.clone());
            report.accept(&place, check_used(&name, &template));
            params.extend(
                entry
                    .table()
                    .and_then(Param::read)
                    .map(|param| (name, param)),
            );
        }
        if report.error_count() > before {
            return None;
        }
        let mut command = Self {
            runs_code,
            refusal: None,
            positions: classify(&template, &params),
            template,
            params,
        };
        command.refusal = command.check(&items, &whole, report);
        Some(command)
    }

    /// Why every run of the command is refused. Only a stored revision can hold such a command.
    pub fn refusal(&self) -> Option<&Invalid> {
        self.refusal.as_ref()
    }

    /// The arguments for these values, each checked against its type and its position.
    pub(crate) fn bind(&self, values: &BTreeMap<String, String>) -> Result<Bound, Invalid> {
        if let Some(refusal) = &self.refusal {
            return Err(Invalid {
                message: format!("this task's command is unsafe: {refusal}"),
                hint: refusal
                    .hint
                    .as_ref()
                    .map(|hint| format!("the policy's author must change it: {hint}")),
            });
        }
        if let Some(unknown) = values.keys().find(|name| !self.params.contains_key(*name)) {
            return Err(Invalid::new(
                format!("this task has no parameter {}", quote(unknown)),
                choices(
                    unknown,
                    "parameters",
                    self.params.keys().map(String::as_str),
                ),
            ));
        }
        let mut bound = Bound {
            argv: Vec::new(),
            workspace_paths: Vec::new(),
        };
        for (text, position) in self.template.iter().zip(&self.positions) {
            let Some((name, param)) =
                placeholder(text).and_then(|name| self.params.get_key_value(name))
            else {
                bound.argv.push(unescaped(text).into());
                continue;
            };
            let value = values.get(name).or(param.default.as_ref()).ok_or_else(|| {
                Invalid::new(
                    format!("the parameter `{name}` is missing"),
                    format!("give it with --param {name}=VALUE"),
                )
            })?;
            let argument = param.argument(name, value, *position, self.runs_code)?;
            let path = argument.workspace_path.map(|path| (name.clone(), path));
            bound.workspace_paths.extend(path);
            bound.argv.push(argument.text);
        }
        Ok(bound)
    }

    /// Reports each problem, and returns the first that makes an argument unsafe.
    fn check(&self, items: &[Entry<'_>], whole: &Place, report: &Report) -> Option<Invalid> {
        let runs_code = self.runs_code;
        let program = self.template.first().map_or("", String::as_str);
        report.accept(
            items.first().map_or(whole, |item| &item.place),
            check_program(program, runs_code),
        );
        if let Some(argument) = self.runs_workspace().filter(|_| !runs_code) {
            let message = format!(
                "{} can run code from the task's input, yet the task counts as typed",
                quote(argument)
            );
            report.warn(
                whole,
                Invalid::new(
                    message,
                    "declare `runs_code = true`; for Python's imports, `-I` is enough",
                ),
            );
        }
        let mut refusal = None;
        for ((text, position), item) in self.template.iter().zip(&self.positions).zip(items).skip(1)
        {
            if let Err(problem) = self.check_argument(text, *position) {
                report.unsafe_task(&item.place, problem.clone());
                refusal.get_or_insert(problem);
            }
        }
        refusal
    }

    /// The argument, if any, by which the program would run files of the workspace.
    fn runs_workspace(&self) -> Option<&str> {
        let name = self.template.first()?.rsplit('/').next()?;
        let isolated = self
            .template
            .iter()
            .any(|text| text.starts_with("-I") || text == "-P");
        let imports = name.starts_with("python")
            && !isolated
            && self
                .template
                .iter()
                .any(|text| text == "-c" || text == "-m");
        if imports || programs::has(programs::BUILD_TOOLS, name) {
            return Some(name);
        }
        let code = self
            .template
            .iter()
            .zip(&self.positions)
            .skip(1)
            .filter(|(_, position)| position.role == Role::Code);
        let is_script = |text: &&str| {
            let supplied = !text.starts_with('/') || text.starts_with("/workspace/");
            let kind = text
                .rsplit_once('.')
                .is_some_and(|(_, kind)| programs::has("py js mjs sh rb pl php lua jar", kind));
            supplied && kind && !text.contains(char::is_whitespace)
        };
        code.map(|(text, _)| text.as_str()).find(is_script)
    }

    fn check_argument(&self, text: &str, position: Position) -> Result<(), Invalid> {
        let Some(name) = placeholder(text) else {
            return match text.contains('\0') {
                true => Err(Invalid::new(
                    "this argument holds a NUL character",
                    "remove it",
                )),
                false => Ok(()),
            };
        };
        let param = self.params.get(name).ok_or_else(|| {
            Invalid::new(
                format!("the placeholder `{text}` has no parameter"),
                format!(
                    "declare `{name}` under `params`, or write `{{{text}}}` for the text itself"
                ),
            )
        })?;
        if let Some(default) = &param.default {
            param.argument(name, default, position, self.runs_code)?;
        }
        match position.role {
            _ if self.runs_code => Ok(()),
            Role::Code if matches!(param.kind, ParamType::String { .. } | ParamType::Path) => {
                Err(Invalid::new(
                    format!("the parameter `{name}` stands where the program takes code"),
                    "move it to where it is data, and write an uncommon option before it as \
                     `--name=value`; if the task is meant to interpret its input, declare \
                     `runs_code = true`",
                ))
            }
            Role::Unknown | Role::PerhapsFile if param.is_free_text() => Err(Invalid::new(
                format!(
                    "the parameter `{name}` is free text, in a position that is not known to be data"
                ),
                "give it a narrower type or a `pattern`; if the program treats it as plain data, \
                 mark it `literal = true`",
            )),
            _ => Ok(()),
        }
    }
}

fn read_arguments<'a>(entry: Entry<'a>, params: usize, report: &Report) -> Option<Vec<Entry<'a>>> {
    let place = entry.place.clone();
    let items = if place.text().starts_with('[') {
        entry.items()
    } else {
        Vec::new()
    };
    if !(1..=MAX_ARGUMENTS).contains(&items.len()) || params > MAX_PARAMS {
        let message = format!(
            "a command is an array of 1 to {MAX_ARGUMENTS} arguments, with up to {MAX_PARAMS} parameters"
        );
        let hint = "no shell splits it, so write each argument apart: [\"wc\", \"-l\", \"{file}\"]";
        return report.accept(&place, Err(Invalid::new(message, hint)));
    }
    Some(items)
}

/// The name in `{name}`.
fn placeholder(text: &str) -> Option<&str> {
    let name = text.strip_prefix('{')?.strip_suffix('}')?;
    check_variable_name(&name.replace('-', "_"))
        .ok()
        .map(|()| name)
}

/// `{{name}}` stands for the text `{name}`.
fn unescaped(text: &str) -> &str {
    let inner = text
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'));
    inner
        .filter(|inner| placeholder(inner).is_some())
        .unwrap_or(text)
}

fn check_used(name: &str, template: &[String]) -> Result<(), Invalid> {
    let mark = format!("{{{name}}}");
    let partly = |text: &&String| text.contains(&mark) && unescaped(text) != mark;
    if let Some(text) = template.iter().find(partly) {
        return Err(Invalid::new(
            format!(
                "the parameter {} is only a part of the argument {}",
                quote(name),
                quote(text)
            ),
            "a placeholder is one whole argument: write [\"--name\", \"{name}\"]",
        ));
    }
    if !template.iter().any(|text| placeholder(text) == Some(name)) {
        return Err(Invalid::new(
            format!("the parameter {} is not used in the command", quote(name)),
            "add its placeholder as an argument; a name has ASCII letters, digits, `_` and `-`",
        ));
    }
    Ok(())
}

fn check_program(program: &str, runs_code: bool) -> Result<(), Invalid> {
    if let Some(name) = placeholder(program) {
        return Err(Invalid::new(
            format!("the parameter `{name}` stands for the program's own name"),
            "fix the program, or leave out `command` to let the caller choose one",
        ));
    }
    if program.is_empty() || program.contains('\0') {
        return Err(Invalid::new(
            "the program's name is empty or holds a NUL",
            "name a program",
        ));
    }
    let supplied = match program.parse::<SandboxPath>() {
        Ok(path) => ["/workspace", "/output", "/home/task"]
            .iter()
            .any(|folder| path.is_within(folder)),
        Err(_) => program.contains('/'),
    };
    if supplied && !runs_code {
        return Err(Invalid::new(
            format!("the program {} comes from the task's input", quote(program)),
            "declare `runs_code = true`",
        ));
    }
    Ok(())
}

/// The position of each argument. A value of an `enum` can be an option or a program, so each counts.
fn classify(template: &[String], params: &BTreeMap<String, Param>) -> Vec<Position> {
    let arguments = template.iter().map(|text| {
        let Some(name) = placeholder(text) else {
            return vec![Word::Fixed(unescaped(text))];
        };
        match params.get(name).map(|param| &param.kind) {
            Some(ParamType::Enum(values)) => {
                values.iter().map(|value| Word::Fixed(value)).collect()
            }
            _ => vec![Word::Open],
        }
    });
    positions(&arguments.collect::<Vec<_>>())
}
