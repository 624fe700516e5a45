// A plain permit at the top grants by itself, to the teams' tasks too.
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

// Only a team that lists this group under `groups` can put a task in it.
@id("builds-run-what-they-build")
permit (
  principal in TaskGroup::"builds",
  action == Action::"execute",
  resource in Path::"/workspace"
);
