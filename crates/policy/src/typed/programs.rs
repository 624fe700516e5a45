//! What common programs do with their arguments. Lists are separated by spaces.

use super::position::Role::{self, Code, Data, Unknown};

/// How a program reads its command line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    /// Options anywhere, until `--`.
    Gnu,
    /// Options only before the first operand.
    OptionsFirst,
    /// Long options with one dash, which `--` does not end.
    Expression,
    /// Options, then another command.
    Wrapper,
}

pub(super) struct Program {
    names: &'static str,
    pub syntax: Syntax,
    /// Long options that take no value. A letter in none of the lists takes none either.
    pub switches: &'static str,
    /// Options whose value is data.
    data: &'static str,
    /// Options that take a value of which nothing is promised.
    other: &'static str,
    /// Options whose value is code, or names code.
    code: &'static str,
    /// Options that another command follows.
    pub launches: &'static str,
    /// Options that stand in for the first operand.
    pub replaces_first: &'static str,
    /// The first operand.
    pub first: Role,
    /// The later operands.
    pub rest: Role,
}

/// A program that is not in the table.
pub(super) const UNKNOWN: Program = Program {
    names: "",
    syntax: Syntax::Gnu,
    switches: "",
    data: "",
    other: "",
    code: "",
    launches: "",
    replaces_first: "",
    first: Unknown,
    rest: Unknown,
};

/// Programs that take their instructions from files in the working folder.
pub(super) const BUILD_TOOLS: &str =
    "make cmake ninja npm npx yarn pnpm cargo pytest tox mvn gradle";

const FILTER: Program = Program {
    first: Data,
    rest: Data,
    ..UNKNOWN
};
const INTERPRETER: Program = Program {
    syntax: Syntax::OptionsFirst,
    first: Code,
    ..UNKNOWN
};
const WRAPPER: Program = Program {
    syntax: Syntax::Wrapper,
    first: Code,
    rest: Code,
    ..UNKNOWN
};

const PROGRAMS: &[Program] = &[
    Program {
        names: "cat tac wc ls stat du nl uniq tr cmp comm paste rev basename dirname realpath \
                readlink seq sleep mkdir touch cp mv rm md5sum sha1sum sha256sum sha512sum base64 true",
        ..FILTER
    },
    Program {
        names: "echo",
        syntax: Syntax::OptionsFirst,
        ..FILTER
    },
    // The format is a small language.
    Program {
        names: "printf",
        syntax: Syntax::OptionsFirst,
        first: Unknown,
        ..FILTER
    },
    Program {
        names: "head tail",
        data: "-n -c --lines --bytes",
        ..FILTER
    },
    Program {
        names: "cut",
        data: "-b -c -d -f --delimiter --fields",
        ..FILTER
    },
    Program {
        names: "diff",
        data: "-U -C -I -x --label",
        switches: "--brief --recursive",
        ..FILTER
    },
    Program {
        names: "sort",
        data: "-k -t -o -S -T --key",
        code: "--compress-program",
        ..FILTER
    },
    Program {
        names: "grep egrep fgrep",
        data: "-e -f -m -A -B -C -d -D --regexp --max-count --include --exclude --exclude-dir",
        switches: "--recursive --line-number --ignore-case --extended-regexp --fixed-strings --count",
        ..FILTER
    },
    Program {
        names: "rg",
        data: "-e -f -g -m -r -t -T -A -B -C --regexp --glob --type --max-count --replace",
        code: "--pre --hostname-bin",
        switches: "--line-number --ignore-case --fixed-strings --hidden --json --no-config",
        ..FILTER
    },
    Program {
        names: "find",
        syntax: Syntax::Expression,
        data: "-name -iname -path -ipath -regex -iregex -type -size -mindepth -maxdepth -newer -mtime",
        other: "-printf",
        launches: "-exec -execdir -ok -okdir",
        switches: "-H -L -P",
        ..FILTER
    },
    Program {
        names: "sed",
        data: "-l",
        code: "-e -f --expression --file",
        replaces_first: "-e -f --expression --file",
        first: Code,
        ..FILTER
    },
    Program {
        names: "awk gawk mawk nawk",
        other: "-F -v --assign",
        code: "-e -f -E -i -l --source --file --exec --include --load",
        replaces_first: "-e -f -E --source --file --exec",
        ..INTERPRETER
    },
    Program {
        names: "jq yq",
        syntax: Syntax::Gnu,
        code: "-f -L --from-file",
        ..INTERPRETER
    },
    // `-c` takes no value: it makes the first operand a command.
    Program {
        names: "sh bash dash ash zsh ksh mksh csh tcsh fish",
        other: "-o -O",
        code: "--rcfile --init-file --command",
        switches: "--norc --noprofile --posix --login",
        ..INTERPRETER
    },
    Program {
        names: "python pypy",
        code: "-c -m -W -X",
        replaces_first: "-c -m",
        ..INTERPRETER
    },
    Program {
        names: "node nodejs",
        code: "-e -p -pe -r --eval --print --require --import --loader --experimental-loader",
        replaces_first: "-e -p -pe --eval --print",
        ..INTERPRETER
    },
    // Perl's `<>` runs an operand that ends in `|`, so every operand counts as code.
    Program {
        names: "perl",
        code: "-e -E -I -M",
        rest: Code,
        ..INTERPRETER
    },
    Program {
        names: "ruby",
        code: "-e -r -I -C",
        replaces_first: "-e",
        ..INTERPRETER
    },
    Program {
        names: "php",
        code: "-r -f -d -c -B -R -E -F",
        replaces_first: "-r -f",
        ..INTERPRETER
    },
    Program {
        names: "lua luajit Rscript julia tclsh expect",
        code: "-e -E -l -c",
        ..INTERPRETER
    },
    Program {
        names: "java",
        code: "-jar -cp -classpath --class-path",
        replaces_first: "-jar",
        ..INTERPRETER
    },
    Program {
        names: "make gmake ssh su script watch eval sqlite duckdb R deno bun npx pwsh gdb vi vim ex \
                ed emacs bc dc m4 gnuplot parallel",
        first: Code,
        rest: Code,
        ..UNKNOWN
    },
    Program {
        names: "psql mysql",
        code: "-c -e -f --command --execute --file",
        ..UNKNOWN
    },
    Program {
        names: "git",
        data: "-m --message --grep --author",
        other: "-C",
        code: "-c -x --config-env --exec --upload-pack --receive-pack",
        switches: "--no-pager",
        first: Code,
        ..UNKNOWN
    },
    Program {
        names: "tar",
        data: "-C --directory",
        other: "-f --file",
        code: "-I -F --use-compress-program --to-command --checkpoint-action --info-script --rsh-command",
        ..UNKNOWN
    },
    Program {
        names: "rsync",
        code: "-e --rsh --rsync-path",
        ..UNKNOWN
    },
    Program {
        names: "env",
        other: "-u -C --unset --chdir",
        code: "-S --split-string",
        ..WRAPPER
    },
    Program {
        names: "timeout",
        other: "-k -s --kill-after --signal",
        first: Unknown,
        ..WRAPPER
    },
    Program {
        names: "flock chroot taskset",
        code: "-c --command",
        first: Unknown,
        ..WRAPPER
    },
    Program {
        names: "xargs",
        other: "-a -d -E -I -L -n -P -s",
        ..WRAPPER
    },
    Program {
        names: "nice ionice stdbuf",
        other: "-n -c -i -o -e",
        ..WRAPPER
    },
    Program {
        names: "sudo doas time",
        other: "-u -g -f -o",
        ..WRAPPER
    },
    Program {
        names: "nohup setsid busybox exec command",
        ..WRAPPER
    },
];

/// The entry for a program's name or path. A version at the end of the name is passed over.
pub(super) fn find(program: &str) -> Option<&'static Program> {
    let name = program.rsplit('/').next()?;
    let bare = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    PROGRAMS
        .iter()
        .find(|known| has(known.names, name) || has(known.names, bare))
}

pub(super) fn has(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

impl Program {
    /// The role of an option's value, if it takes one.
    pub(super) fn value_role(&self, option: &str) -> Option<Role> {
        let lists = [(self.code, Code), (self.other, Unknown), (self.data, Data)];
        Some(lists.into_iter().find(|(list, _)| has(list, option))?.1)
    }

    pub(super) fn is_shell(&self) -> bool {
        has(self.names, "sh")
    }

    /// Whether it is an interpreter, or starts another command.
    pub(super) fn runs_arguments(&self) -> bool {
        self.first == Code && self.syntax != Syntax::Gnu || self.syntax == Syntax::Wrapper
    }
}
