//! The tests that random policies are made of.
//!
//! symcc knows only the schema, in which any host may lie in any other and a port may be negative.
//! So each topic also says, in Cedar, what Stockade's requests are really like.

/// The time zone is five and a half hours ahead of UTC, all year.
pub const SETTINGS: &str = "edition = 2\ntime_zone = 'Asia/Kolkata'\n\
    [tasks.a]\ngroups = ['g']\n[tasks.b]\n[registries.pypi]\nurl = 'https://mirror.example'";

/// One action that invariants are about.
pub struct Topic {
    pub action: &'static str,
    /// The types of its principal and its resource.
    pub types: [&'static str; 2],
    /// Tests, one on each line.
    pub tests: &'static str,
    /// Resources that stand for all that the tests can tell apart.
    pub resources: &'static [&'static str],
    /// What else is true of each request.
    pub facts: &'static str,
}

/// For every action. `CALLER` and `TASK` stand for the variables that hold those.
pub const COMMON: &str = r#"CALLER in Group::"x"
    CALLER in [Group::"x", Group::"y"]
    CALLER == Caller::"ann"
    TASK == Task::"a"
    TASK in TaskGroup::"g"
    context.node == Node::"n"
    context.node.hasTag("z")
    (context.node.hasTag("z") && context.node.getTag("z") == "eu-1")
    (context.node.hasTag("z") && context.node.getTag("z") like "eu*")
    context.now.hour >= 9
    context.now.hour < 17
    context.now.minute <= 29
    ["saturday", "sunday"].contains(context.now.weekday)
    context.now.weekday == "sunday"
    context.now.time < datetime("2093-01-01")"#;

pub const COMMON_FACTS: &str = r#"((TASK == Task::"a" && TASK in TaskGroup::"g") || (TASK == Task::"b" && !(TASK in TaskGroup::"g")))
    && context.now.time > datetime("2020-01-01")"#;

const HOSTS: &[&str] = &["b.c", "a.b.c", "x.a.b.c", "x.b.c", "d.c", "other"];
const PATHS: &[&str] = &["/", "/a", "/a/b", "/a/b/c", "/d"];
const ON_PATHS: &str = r#"resource in Path::"/a"
    resource in Path::"/a/b"
    resource in [Path::"/a/b/c", Path::"/d"]"#;
const PORT: &str = "context.port >= 1 && context.port <= 65535";

pub const TOPICS: [Topic; 9] = [
    Topic {
        action: "run",
        types: ["Caller", "Task"],
        tests: "context.limits.processes > 512
            context.limits.processes <= 513
            context.limits.processes == 513
            context.limits.processes < 2
            context.limits.processes != 1
            4 * 1073741824 < context.limits.memory_bytes",
        resources: &[],
        facts: "context.limits.processes >= 1",
    },
    Topic {
        action: "read",
        types: ["Task", "Path"],
        tests: ON_PATHS,
        resources: PATHS,
        facts: "true",
    },
    Topic {
        action: "write",
        types: ["Task", "Path"],
        tests: ON_PATHS,
        resources: PATHS,
        facts: "true",
    },
    Topic {
        action: "connect",
        types: ["Task", "Host"],
        tests: r#"resource in Host::"b.c"
            resource in Host::"a.b.c"
            resource == Host::"a.b.c"
            [Host::"b.c", Host::"d.c"].contains(resource)
            [80, 81].contains(context.port)
            context.port < 82
            80 <= context.port
            context.port > 65534"#,
        resources: HOSTS,
        facts: PORT,
    },
    Topic {
        action: "request",
        types: ["Task", "Host"],
        tests: r#"resource in Host::"b.c"
            context.port == 80
            context.method == "GET"
            context.method like "P*"
            context.path == "/a"
            context.path like "/a*"
            context.path like "/a/*"
            context.path like "*/b"
            context.path like "/*a*b"
            context.query like "*k=*"
            context.query == """#,
        resources: HOSTS,
        facts: r#"context.port >= 1 && context.port <= 65535 && context.path like "/*""#,
    },
    Topic {
        action: "reachPrivate",
        types: ["Task", "Host"],
        tests: r#"resource in Host::"b.c"
            context.address.isInRange(ip("10.0.0.0/8"))
            context.address.isInRange(ip("10.0.0.0/9"))
            context.address.isInRange(ip("10.128.0.0/9"))
            context.address == ip("10.0.0.1")
            context.address.isLoopback()
            context.address.isIpv4()
            context.address.isInRange(ip("fc00::/7"))"#,
        resources: HOSTS,
        // An address is never a range.
        facts: r#"[ip("10.0.0.1"), ip("10.0.0.2"), ip("10.128.0.1"), ip("127.0.0.1"), ip("192.168.0.1"),
            ip("::1"), ip("fc00::1"), ip("2001:db8::1")].contains(context.address)"#,
    },
    Topic {
        action: "useSecret",
        types: ["Task", "Secret"],
        tests: r#"resource == Secret::"K"
            [Secret::"K", Secret::"L"].contains(resource)
            context.host in Host::"b.c"
            context.host == Host::"b.c"
            context.method == "GET""#,
        resources: &["K", "L", "M"],
        facts: "true",
    },
    Topic {
        action: "install",
        types: ["Task", "Package"],
        tests: r#"resource == Package::"pypi/a"
            resource in [Package::"pypi/a", Package::"pypi/b"]
            context.binary
            context.version == "1.2.3"
            ["1.2.3", "2.0.1"].contains(context.version)
            context.age < duration("7d")
            context.age >= duration("72h")
            context.age.toDays() == 7"#,
        resources: &["pypi/a", "pypi/b", "pypi/c"],
        facts: r#"context.age >= duration("0ms")"#,
    },
    Topic {
        action: "release",
        types: ["Task", "Finding"],
        tests: r#"resource == Finding::"secret"
            resource != Finding::"script"
            context.path like "*.csv"
            context.path like "r/*"
            context.path like "r/*.csv""#,
        resources: &[],
        facts: "true",
    },
];

/// A name, and those of all that it lies in.
pub fn lineage(kind: &str, name: &str) -> Vec<String> {
    match kind {
        "Path" => {
            let folders = std::path::Path::new(name).ancestors();
            folders.map(|path| path.display().to_string()).collect()
        }
        "Host" => {
            let starts = name.match_indices('.').map(|(dot, _)| dot + 1);
            starts
                .chain([0])
                .map(|start| name[start..].into())
                .collect()
        }
        _ => vec![name.into()],
    }
}

impl Topic {
    /// That the resource is like one of `resources` in every way that a test can see.
    pub fn resource_facts(&self) -> String {
        let kind = self.types[1];
        let like = |resource: &&str| {
            let tests = self.resources.iter().map(|other| {
                let is_in = lineage(kind, resource).iter().any(|name| name == other);
                let uid = format!("{kind}::\"{other}\"");
                format!(
                    "(resource in {uid}) == {is_in} && (resource == {uid}) == {}",
                    other == resource
                )
            });
            format!("({})", tests.collect::<Vec<_>>().join(" && "))
        };
        let choices: Vec<_> = self.resources.iter().map(like).collect();
        if choices.is_empty() {
            "true".into()
        } else {
            choices.join(" || ")
        }
    }
}
