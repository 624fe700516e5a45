// The policy that applies when no folder is given. It permits no network and no release.
@id("anyone-runs-tasks")
permit (
  principal,
  action == Action::"run",
  resource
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
   Path::"/sbin",
   Path::"/lib",
   Path::"/lib32",
   Path::"/lib64",
   Path::"/libx32",
   Path::"/etc/alternatives"]
};

// What ordinary programs read in /etc on Debian, Ubuntu and Fedora. A path that a host lacks is
// skipped. None of these holds a credential or a package manager's settings.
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
   Path::"/etc/debian_version",
   Path::"/etc/mime.types",
   Path::"/etc/protocols",
   Path::"/etc/services",
   Path::"/etc/terminfo",
   Path::"/etc/fonts",
   Path::"/etc/matplotlibrc",
   Path::"/etc/ssl/certs",
   Path::"/etc/ssl/openssl.cnf",
   Path::"/etc/pki/ca-trust",
   Path::"/etc/pki/tls/certs",
   Path::"/etc/pki/tls/cert.pem",
   Path::"/etc/pki/tls/openssl.cnf",
   Path::"/etc/crypto-policies",
   Path::"/etc/python3.9",
   Path::"/etc/python3.10",
   Path::"/etc/python3.11",
   Path::"/etc/python3.12",
   Path::"/etc/python3.13",
   Path::"/etc/python3.14",
   Path::"/etc/java",
   Path::"/etc/java-8-openjdk",
   Path::"/etc/java-11-openjdk",
   Path::"/etc/java-17-openjdk",
   Path::"/etc/java-21-openjdk",
   Path::"/etc/java-25-openjdk",
   Path::"/etc/R/ldpaths",
   Path::"/etc/R/Makeconf",
   Path::"/etc/R/Renviron"]
};

// Every task may read and write its scratch folders. Running a program there needs a permit.
@id("code-runs-what-it-builds")
permit (
  principal in TaskGroup::"code",
  action == Action::"execute",
  resource
)
when
{
  resource in [Path::"/workspace",
   Path::"/output",
   Path::"/tmp",
   Path::"/home/task",
   Path::"/dev/shm"]
};
