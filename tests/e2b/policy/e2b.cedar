// The tests add this folder's files to the built-in policy.

@id("test-servers")
permit (principal == Task::"online", action in [Action::"connect", Action::"reachPrivate"], resource)
when { resource in [Host::"allowed.test", Host::"blocked.test"] };

@id("no-blocked-host")
@advice("Ask the security team for a mirror.")
forbid (principal, action == Action::"connect", resource == Host::"blocked.test");

@id("no-maintenance")
@advice("Only operators run this.")
forbid (principal, action == Action::"run", resource == Task::"maintenance");

@id("snapshots")
permit (principal == Task::"shell", action in [Action::"snapshot", Action::"restore"], resource);

@id("one-port")
permit (principal, action == Action::"expose", resource) when { context.port == 8000 };

@id("root-inside")
permit (principal == Task::"rooted", action == Action::"beRoot", resource);
