// Analysis of shared data, with one subfolder that only the finance group may see.
@id("analysts-analyse")
permit (
  principal in Group::"analysts",
  action == Action::"run",
  resource == Task::"analyse"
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

@id("shared-data")
permit (
  principal == Task::"analyse",
  action == Action::"read",
  resource in Path::"/srv/data"
);

@id("payroll-stays-with-finance")
@advice("Payroll data needs the finance group.")
forbid (
  principal,
  action,
  resource in Path::"/srv/data/payroll"
)
unless { context.caller in Group::"finance" };

// A patch may edit a page that has scripts, if it adds and alters none.
@id("edits-keep-a-pages-scripts")
permit (
  principal == Task::"analyse",
  action == Action::"release",
  resource == Finding::"script"
)
unless { context.introduced };
