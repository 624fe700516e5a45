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
