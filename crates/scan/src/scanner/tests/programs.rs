use super::*;

#[test]
fn finds_programs_whatever_the_name() {
    assert_eq!(
        assert_finds(
            Kind::Executable,
            "notes.txt",
            std::fs::read("/bin/true").unwrap()
        ),
        "byte 0"
    );
    assert_finds(
        Kind::Executable,
        "a",
        shell("echo pass > a.py; python3 -m compileall -qb a.py; cat a.pyc"),
    );
    assert_finds(
        Kind::Executable,
        "a",
        shell("echo 'int a;' | cc -x c -c -o a.o -; ar rc a.a a.o; cat a.a"),
    );
    assert_finds(Kind::Executable, "RUN.BAT.", "echo");
    assert_clean("notes.txt", "MZ is a prefix");
}

#[test]
fn a_script_is_a_program_only_when_it_may_run() {
    let scan = |executable| Scanner::default().scan(b"a", executable, Cursor::new("#!/bin/sh\n"));
    assert_eq!(scan(true)[0].kind, Kind::Executable);
    assert_eq!(scan(false), []);
}

#[test]
fn finds_pickles_of_every_protocol() {
    for protocol in 0..=5 {
        for value in [
            "{'a': [1, 2.5]}",
            "fractions.Fraction(1, 2)",
            "['x' * 600_000, fractions.Fraction(1, 2)]",
        ] {
            assert_finds(
                Kind::Pickle,
                "data.txt",
                python(&format!(
                    "import fractions, pickle; pickle.dump({value}, out, {protocol})"
                )),
            );
        }
    }
    assert_finds(Kind::Pickle, "data", "cos\ngetcwd\n(tR");
    assert_finds(
        Kind::Pickle,
        "data",
        python("import pickle, zlib; out.write(zlib.compress(pickle.dumps([1])))"),
    );
    assert_finds(Kind::Pickle, "a.npz", fixture("objects.npz"));
}

#[test]
fn passes_text_that_starts_like_a_pickle() {
    for text in [
        "cat\ndog\ncow\npig\n",
        "No.",
        "Version 1\n.",
        "(a)",
        "I1\nI2\n",
        "x^2 + y^2 = 1\n",
    ] {
        assert_clean("words.txt", text);
    }
    assert_clean("a.npy", fixture("numbers.npy"));
}

#[test]
fn finds_files_that_tools_run_by_themselves() {
    for name in [
        ".git/hooks/pre-commit",
        "sub/.GIT/config",
        ".git",
        "bare/hooks/post-update",
        ".envrc",
        "lib/a.pth",
        ".vscode/tasks.json",
        ".github/workflows/ci.yml",
        ".gitlab-ci.yml",
        ".cargo/config.toml",
        "sitecustomize.py",
    ] {
        assert_finds(Kind::Autorun, name, "import os\n");
    }
    for name in [
        ".git/hooks/pre-commit.sample",
        ".gitignore",
        "my.envrc",
        "tasks.json",
        "src/hooks/use.js",
        "Makefile",
    ] {
        assert_clean(name, "import os\n");
    }
    assert_finds(
        Kind::Autorun,
        "bare/config",
        shell("git init -q --bare .; cat config"),
    );
    assert_finds(
        Kind::Autorun,
        "package.json",
        r#"{"scripts": {"postinstall": "a"}}"#,
    );
    assert_clean(
        "package.json",
        r#"{"keywords": ["install"], "scripts": {"test": "a"}}"#,
    );
}
