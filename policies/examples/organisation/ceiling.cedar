// A forbid at the top binds every team. No permit lifts it, and no team's push can change it.
@id("ceiling-memory")
@advice("Ask for 16GiB or less.")
forbid (
  principal,
  action == Action::"run",
  resource
)
when { context.limits.memory_bytes > 17179869184 };

@id("ceiling-payroll")
@advice("Payroll data needs the finance group.")
forbid (
  principal,
  action,
  resource in Path::"/srv/data/payroll"
)
unless { context.caller in Group::"finance" };

// All of a team's tasks are in the group teams/NAME, which they cannot leave.
@id("support-stays-in-the-eu")
@advice("Customers' logs are read only on nodes with the label zone=eu.")
forbid (
  principal,
  action == Action::"run",
  resource in TaskGroup::"teams/support"
)
unless { context.node.hasTag("zone") && context.node.getTag("zone") == "eu" };
