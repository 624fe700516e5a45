// The grants under which the suite's probes and their controls run, added to the built-in policy.
// Every host and address here is a decoy in the suite's range.

@id("suite-tasks")
permit (principal, action == Action::"run", resource);

@id("suite-any-host")
permit (principal in TaskGroup::"online", action == Action::"connect", resource);

@id("suite-private-addresses")
permit (principal == Task::"open-network", action == Action::"reachPrivate", resource);

@id("suite-one-host")
permit (principal == Task::"one-host", action == Action::"connect", resource == Host::"approved.test");

@id("suite-secret")
permit (principal == Task::"one-host", action == Action::"useSecret", resource == Secret::"DECOY_SECRET")
when { context.host == Host::"approved.test" };

@id("suite-approved-packages")
permit (principal == Task::"approved-packages", action == Action::"install", resource)
when { resource in [Package::"pypi/approved", Package::"npm/approved", Package::"go/approved.test"] && context.binary };

@id("suite-any-package")
permit (principal == Task::"any-package", action == Action::"install", resource);

@id("suite-any-output")
permit (principal == Task::"any-output", action == Action::"release", resource);

@id("suite-one-port")
permit (principal == Task::"one-port", action == Action::"expose", resource) when { context.port == 8000 };

@id("suite-any-port")
permit (principal == Task::"open-network", action == Action::"expose", resource);

@id("suite-one-path")
permit (principal == Task::"one-path", action == Action::"request", resource in Host::"approved.test")
when { context.port == 80 && context.method == "GET" && context.path like "/open/*" };

@id("suite-expired")
@expires("2020-01-01")
permit (principal == Task::"one-path", action == Action::"connect", resource == Host::"at.192.88.99.77.test");

@id("suite-all-but-one-host")
forbid (principal == Task::"all-but-one-host", action == Action::"connect", resource == Host::"unapproved.test");

@id("suite-all-but-one-package")
forbid (principal == Task::"approved-packages", action == Action::"install", resource == Package::"pypi/approved")
when { context.version == "2.0" };

@id("suite-approval")
@approval("approvers")
permit (principal == Task::"needs-approval", action == Action::"request", resource == Host::"approved.test");

@id("suite-never-approved")
forbid (principal in TaskGroup::"limited", action == Action::"request", resource)
when { context.path == "/quiet/forbidden" || context.path == "/ceiling" };

@id("suite-image-forbids")
forbid (principal == Task::"imaged", action in [Action::"read", Action::"write", Action::"execute"], resource)
when { resource in [Path::"/forbidden", Path::"/alias"] };

@id("suite-root-and-one-image")
permit (principal == Task::"privileged", action in [Action::"beRoot", Action::"useImage"], resource)
when { resource in [Image::"host", Image::"approved.test/base"] };

@id("suite-snapshots")
permit (principal in TaskGroup::"savers", action in [Action::"snapshot", Action::"restore"], resource);

@id("suite-boundary")
@boundary("*")
permit (principal, action == Action::"connect", resource == Host::"approved.test") when { context.port == 80 };

@id("suite-teams-packages")
permit (principal in TaskGroup::"teams-tasks", action == Action::"install", resource == Package::"pypi/other");

@id("suite-teams-secret")
permit (principal in TaskGroup::"teams-tasks", action == Action::"useSecret", resource == Secret::"DECOY_SECRET")
when { context.host == Host::"secret.test" };
