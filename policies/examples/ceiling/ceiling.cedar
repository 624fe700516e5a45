// An organisation's ceiling. Copy this file into each team's folder: no permit can exceed it.
@id("ceiling-memory")
@advice("Ask for 16GiB or less.")
forbid (
  principal,
  action == Action::"run",
  resource
)
when { context.limits.memory_bytes > 17179869184 };

@id("ceiling-contractors")
@advice("Contractors may run typed tasks only.")
forbid (
  principal in Group::"contractors",
  action == Action::"run",
  resource
)
unless { resource.typed };

@id("ceiling-homes-and-sockets")
@advice("Give a task its files with --in.")
forbid (principal, action, resource)
when { resource in [Path::"/root", Path::"/home", Path::"/run"] }
unless { resource in Path::"/home/task" };

// A forbid of `connect` bars requests and package registries too.
@id("ceiling-own-domain")
@advice("Only hosts in example.com can be reached.")
forbid (
  principal,
  action == Action::"connect",
  resource
)
unless { resource in Host::"example.com" };

@id("ceiling-restricted-zone")
@advice("Nodes in the restricted zone have no network.")
forbid (
  principal,
  action == Action::"connect",
  resource
)
when
{ context.node.hasTag("zone") && context.node.getTag("zone") == "restricted" };

@id("ceiling-secrets")
forbid (
  principal,
  action == Action::"release",
  resource == Finding::"secret"
);
