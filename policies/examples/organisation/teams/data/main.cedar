@id("analysts-run")
permit (
  principal in Group::"data",
  action == Action::"run",
  resource
);

@id("datasets")
permit (
  principal,
  action == Action::"read",
  resource in Path::"/srv/data"
);

@id("packages")
permit (
  principal,
  action == Action::"install",
  resource in Registry::"pypi"
);

@id("warehouse")
permit (
  principal,
  action in [Action::"connect", Action::"reachPrivate"],
  resource == Host::"warehouse.example.com"
);
