@id("agents-run")
permit (
  principal in Group::"support",
  action == Action::"run",
  resource
);

@id("logs")
permit (
  principal,
  action == Action::"read",
  resource in Path::"/srv/logs/app"
);
