// A boundary grants nothing. It is the most that a team's own permits can grant.
@id("staff-run-tasks")
@boundary("*")
permit (
  principal in Group::"staff",
  action == Action::"run",
  resource
);

// Each team's `registries` narrows this further.
@id("packages-that-run-no-code")
@boundary("web, data")
permit (
  principal,
  action == Action::"install",
  resource
)
when { context.binary };

@id("web-hosts")
@boundary("web")
permit (
  principal,
  action == Action::"connect",
  resource in Host::"web.example.com"
)
when { context.port == 443 };

@id("web-secrets")
@boundary("web")
permit (
  principal,
  action == Action::"useSecret",
  resource
)
when { context.host in Host::"web.example.com" };

@id("data-files")
@boundary("data")
permit (
  principal,
  action == Action::"read",
  resource in Path::"/srv/data"
);

@id("data-warehouse")
@boundary("data")
permit (
  principal,
  action in [Action::"connect", Action::"reachPrivate"],
  resource == Host::"warehouse.example.com"
)
when { context.port == 5432 };

@id("support-files")
@boundary("support")
permit (
  principal,
  action == Action::"read",
  resource in Path::"/srv/logs"
);

// A loan. When it ends, so does whatever the team has permitted within it.
@id("data-borrows-the-archive")
@boundary("data")
@expires("2099-06-30")
permit (
  principal,
  action == Action::"read",
  resource in Path::"/srv/archive"
);
