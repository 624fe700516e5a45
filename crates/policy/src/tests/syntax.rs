//! A slip of the keyboard is marked where it is, with a hint that fits it.

use super::mistakes::mistakes;
use super::*;

/// The only mistake in a text, which must be at the `^` that is taken out of it.
#[track_caller]
fn only(marked: &str, check: impl Fn(&str) -> Vec<Mistake>) -> Mistake {
    let (before, after) = marked.split_once('^').unwrap();
    let found = check(&format!("{before}{after}"));
    let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
    let places = Vec::from_iter(found.iter().map(|found| (found.line, found.column)));
    assert_eq!(
        places,
        [(before.split('\n').count(), column)],
        "{marked}: {found:#?}"
    );
    found[0].clone()
}

#[test]
fn a_missing_quote_in_cedar_is_marked_on_its_own_line() {
    let rule = "@id(\"next\")\nforbid (principal, action, resource in Path::\"/b\");\n";
    for slip in [
        r#"forbid (principal, action, resource in Path::^"/a);"#,
        r#"forbid (principal, action == Action::^"read, resource in Path::"/a");"#,
        r#"forbid (principal, action, resource in Path::/a^");"#,
        r#"forbid (principal, action, resource in Path::^"/a\");"#,
        "@id(^\"a)\nforbid (principal, action, resource in Path::\"/a\");",
        "@advice(\"two\nlines\")\nforbid (principal, action, resource in Path::^\"/a);",
    ] {
        // With the most rules after it, what the parser takes for one policy is too large.
        for rest in [0, 1, 5000] {
            let text = format!("// a \" in a comment\n{slip}\n{}", rule.repeat(rest));
            let found = only(&text, |cedar| mistakes(cedar, TASKS));
            assert_eq!(found.message, "a quote is missing on this line");
        }
    }
    let other = "@advice(\"two\nlines\")\nforbid (principal ^action, resource);";
    let found = only(other, |cedar| mistakes(cedar, TASKS));
    assert!(found.message.contains("unexpected token"), "{found:?}");
}

#[test]
fn each_slip_in_toml_has_its_own_place_and_hint() {
    for (slip, hint) in [
        ("description = ^\"open", "on the same line"),
        ("description = ^'open", "on the same line"),
        ("limits = { memory = ^\"1GiB }", "on the same line"),
        ("command = [^\"ls, \"-l\"]", "on the same line"),
        ("description = ^\"\"\"\nopen", "end it with \"\"\""),
        ("groups = ^[\"g\"", "add the `]`"),
        ("limits = ^{ cpus = 1", "add the `}`"),
        ("^[tasks.c", "add the `]`"),
        ("groups = [\"g\" ^\"h\"]", "a comma between"),
        ("groups = []\n^groups = []", "each key"),
        ("description = ^open", "stands in quotes"),
        ("description = \"C:\\^data\"", "backslash"),
    ] {
        let rest = "[tasks.b]\ndescription = \"\"\"\nfine\"\"\"\ngroups = [\"g\"]\n";
        let text = format!("[tasks.a] # it's \"a\n{slip}\n{rest}");
        let found = only(&text, |toml| mistakes("", toml));
        assert!(found.hint.as_ref().unwrap().contains(hint), "{found:#?}");
    }
}

#[test]
fn the_marks_of_another_tools_merge_are_named() {
    let marks = "<<<<<<< HEAD\n=======\n>>>>>>> main\n";
    for found in [mistakes(marks, TASKS), mistakes("", marks)] {
        assert!(found[0].message.contains("a merge has left"), "{found:?}");
    }
}

#[test]
fn names_in_a_question_may_have_spaces_after_their_commas() {
    let ask = |list: &str| {
        let context = [("owner", "ann"), ("owner_groups", list)];
        let context = context.map(|(key, value)| (key.to_owned(), value.to_owned()));
        Question::parse(Action::Restore, "host", &context.into()).unwrap()
    };
    assert_eq!(ask(" a, b,"), ask(r#"["a","b"]"#));
    assert_ne!(ask("a, b"), ask(r#"["a, b"]"#));
}
