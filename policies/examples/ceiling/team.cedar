// A team's permits, wider than they should be, for the ceiling to cut down.
@id("anyone-runs")
permit (
  principal,
  action == Action::"run",
  resource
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

@id("team-reads-homes")
permit (
  principal,
  action == Action::"read",
  resource
)
when { resource in [Path::"/home", Path::"/srv/team"] };

@id("team-connects")
permit (
  principal,
  action == Action::"connect",
  resource
)
when { context.port == 443 };

// A patch may edit a page that has scripts, if it adds and alters none.
@id("edits-keep-a-pages-scripts")
permit (
  principal,
  action == Action::"release",
  resource == Finding::"script"
)
unless { context.introduced };
