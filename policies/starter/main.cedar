// Nothing is allowed unless a `permit` matches, and a `forbid` always wins.
// Every task can read and write its own /workspace, /output, /tmp and home.
//
//   stockade policy check DIR    finds mistakes and dangerous grants
//   stockade policy test DIR     runs tests/*.toml
//   stockade policy grant DIR    shows all that a task gets
//
// To read a folder of the host:
//   permit (principal == Task::"shell", action == Action::"read", resource in Path::"/srv/data");
// To reach a host:
//   permit (principal == Task::"shell", action == Action::"connect", resource == Host::"example.com")
//   when { context.port == 443 };
//
// Who may start which task. For one group only: principal in Group::"developers".
@id("anyone-runs-tasks")
permit (
  principal,
  action == Action::"run",
  resource
);

// Below here the principal is the task. A path covers all that lies beneath it.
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
   Path::"/sbin",
   Path::"/lib",
   Path::"/lib64",
   Path::"/etc/alternatives"]
};

@id("system-settings")
permit (
  principal,
  action == Action::"read",
  resource
)
when
{
  resource in [Path::"/etc/ld.so.cache",
   Path::"/etc/localtime",
   Path::"/etc/os-release",
   Path::"/etc/ssl/certs",
   Path::"/etc/ssl/openssl.cnf"]
};

@id("shell-runs-what-it-builds")
permit (
  principal == Task::"shell",
  action == Action::"execute",
  resource in Path::"/workspace"
);

// Whoever is denied by a forbid sees its advice.
@id("no-dotenv")
@advice("Give the task a secret with `useSecret`, not in a file.")
forbid (
  principal,
  action,
  resource in Path::"/workspace/.env"
);
