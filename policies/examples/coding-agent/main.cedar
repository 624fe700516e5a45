// An agent that works on a repository given with --in for hours: it installs packages, edits, tests,
// runs a dev server, saves snapshots, and reads the repository's issues on GitHub.
@id("developers-run-the-agent")
permit (
  principal in Group::"developers",
  action == Action::"run",
  resource == Task::"agent"
);

@id("system-programs")
permit (
  principal,
  action in [Action::"read", Action::"execute"],
  resource
)
when
{
  resource in [Path::"/usr",
   Path::"/bin",
   Path::"/lib",
   Path::"/lib64",
   Path::"/etc/alternatives"]
};

@id("the-agent-runs-what-it-builds")
permit (
  principal == Task::"agent",
  action == Action::"execute",
  resource
)
when { resource in [Path::"/workspace", Path::"/tmp", Path::"/home/task"] };

@id("no-dotenv")
@advice("The repository's .env is kept from the agent. Use .env.example.")
forbid (
  principal,
  action,
  resource in Path::"/workspace/.env"
);

@id("the-agent-reads-our-repositories")
permit (
  principal == Task::"agent",
  action == Action::"request",
  resource == Host::"api.github.com"
)
when
{
  context.port == 443 &&
  context.method == "GET" &&
  context.path like "/repos/acme/*"
};

// The agent sees only a placeholder in $GITHUB_TOKEN.
@id("the-token-goes-to-github")
permit (
  principal == Task::"agent",
  action == Action::"useSecret",
  resource == Secret::"GITHUB_TOKEN"
)
when { context.host == Host::"api.github.com" && context.port == 443 };

// Through the gateway, which needs no other network. Add `&& context.binary` to keep out what runs
// code while it installs, or list the packages.
@id("the-agent-installs-packages")
permit (
  principal == Task::"agent",
  action == Action::"install",
  resource
)
when { resource in [Registry::"pypi", Registry::"npm"] };

@id("the-agent-saves-its-work")
permit (
  principal == Task::"agent",
  action in [Action::"snapshot", Action::"restore"],
  resource
);

// Only the sandbox's owner can reach such a port, with `sandbox forward`.
@id("the-agent-shows-its-dev-server")
permit (
  principal == Task::"agent",
  action == Action::"expose",
  resource
)
when { context.port >= 1024 };

// A patch may edit a page that has scripts, if it adds and alters none.
@id("edits-keep-a-pages-scripts")
permit (
  principal == Task::"agent",
  action == Action::"release",
  resource == Finding::"script"
)
unless { context.introduced };

// Many projects keep scripts that are marked executable. Whoever applies the patch must read these.
@id("the-agent-edits-scripts")
permit (
  principal == Task::"agent",
  action == Action::"release",
  resource == Finding::"executable"
)
when { context.path like "*.py" || context.path like "*.sh" };
