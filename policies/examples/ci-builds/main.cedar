// CI builds whose only network is a list of approved packages.
@id("ci-runs-builds")
permit (
  principal in Group::"ci",
  action == Action::"run",
  resource in TaskGroup::"builds"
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

@id("builds-run-what-they-compile")
permit (
  principal in TaskGroup::"builds",
  action == Action::"execute",
  resource in Path::"/workspace"
);

// Dependencies need approval too. `binary` keeps out what runs code while it installs.
@id("approved-packages")
permit (
  principal in TaskGroup::"builds",
  action == Action::"install",
  resource
)
when
{
  resource in [Package::"pypi/requests",
   Package::"pypi/certifi",
   Package::"pypi/charset-normalizer",
   Package::"pypi/idna",
   Package::"pypi/urllib3",
   Package::"npm/typescript"] &&
  context.binary
};

@id("withdrawn-version")
@advice("Use urllib3 2.0.7 or later.")
forbid (
  principal,
  action == Action::"install",
  resource == Package::"pypi/urllib3"
)
when { context.version == "2.0.6" };

@id("releases-deliver-programs")
permit (
  principal == Task::"release",
  action == Action::"release",
  resource == Finding::"executable"
);

// A patch may edit a page that has scripts, if it adds and alters none.
@id("edits-keep-a-pages-scripts")
permit (
  principal in TaskGroup::"builds",
  action == Action::"release",
  resource == Finding::"script"
)
unless { context.introduced };
