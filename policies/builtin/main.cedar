// The policy that applies when no folder is given. It permits no network.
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
   Path::"/etc/alternatives",
   Path::"/var/lib/gems"]
};

// What ordinary programs read in /etc and /var on Debian, Ubuntu and Fedora. A path that a host
// lacks is skipped. A file that can hold a credential, such as /etc/gitconfig, is given as a cleaned
// copy. @privateVarTmp gives each task a /var/tmp of its own, as `edition = 2` does.
@id("system-settings")
@privateVarTmp
permit (
  principal,
  action == Action::"read",
  resource
)
when
{
  resource in [Path::"/etc/ld.so.cache",
   Path::"/etc/ld.so.conf",
   Path::"/etc/ld.so.conf.d",
   Path::"/etc/localtime",
   Path::"/etc/mtab",
   Path::"/etc/mime.types",
   Path::"/etc/protocols",
   Path::"/etc/services",
   Path::"/etc/terminfo",
   Path::"/etc/os-release",
   Path::"/etc/lsb-release",
   Path::"/etc/debian_version",
   Path::"/etc/fedora-release",
   Path::"/etc/redhat-release",
   Path::"/etc/dpkg/origins",
   Path::"/var/lib/dpkg",
   Path::"/var/lib/rpm",
   Path::"/etc/ssl/certs",
   Path::"/etc/ssl/cert.pem",
   Path::"/etc/ssl/openssl.cnf",
   Path::"/etc/crypto-policies",
   Path::"/etc/gnutls/config",
   Path::"/etc/pki/ca-trust",
   Path::"/etc/pki/java",
   Path::"/etc/pki/tls/certs",
   Path::"/etc/pki/tls/cert.pem",
   Path::"/etc/pki/tls/openssl.cnf",
   Path::"/etc/pki/tls/openssl.d",
   Path::"/etc/gitconfig",
   Path::"/etc/gitattributes",
   Path::"/etc/python3.9",
   Path::"/etc/python3.10",
   Path::"/etc/python3.11",
   Path::"/etc/python3.12",
   Path::"/etc/python3.13",
   Path::"/etc/python3.14",
   Path::"/etc/matplotlibrc",
   Path::"/etc/java",
   Path::"/etc/java-8-openjdk",
   Path::"/etc/java-11-openjdk",
   Path::"/etc/java-17-openjdk",
   Path::"/etc/java-21-openjdk",
   Path::"/etc/java-25-openjdk",
   Path::"/etc/jvm",
   Path::"/etc/ant.conf",
   Path::"/etc/ant.d",
   Path::"/etc/groovy",
   Path::"/etc/m2.conf",
   Path::"/etc/maven/m2.conf",
   Path::"/etc/maven/logging",
   Path::"/etc/maven/settings.xml",
   Path::"/etc/maven/toolchains.xml",
   Path::"/etc/php.ini",
   Path::"/etc/php.d",
   Path::"/etc/php/7.4/cli/php.ini",
   Path::"/etc/php/7.4/cli/conf.d",
   Path::"/etc/php/7.4/mods-available",
   Path::"/etc/php/8.1/cli/php.ini",
   Path::"/etc/php/8.1/cli/conf.d",
   Path::"/etc/php/8.1/mods-available",
   Path::"/etc/php/8.2/cli/php.ini",
   Path::"/etc/php/8.2/cli/conf.d",
   Path::"/etc/php/8.2/mods-available",
   Path::"/etc/php/8.3/cli/php.ini",
   Path::"/etc/php/8.3/cli/conf.d",
   Path::"/etc/php/8.3/mods-available",
   Path::"/etc/php/8.4/cli/php.ini",
   Path::"/etc/php/8.4/cli/conf.d",
   Path::"/etc/php/8.4/mods-available",
   Path::"/etc/php/8.5/cli/php.ini",
   Path::"/etc/php/8.5/cli/conf.d",
   Path::"/etc/php/8.5/mods-available",
   Path::"/etc/R/ldpaths",
   Path::"/etc/R/Makeconf",
   Path::"/etc/R/Renviron",
   Path::"/etc/R/Renviron.site",
   Path::"/etc/R/repositories",
   Path::"/etc/clang",
   Path::"/etc/mono",
   Path::"/etc/dotnet",
   Path::"/etc/ldc2.conf",
   Path::"/var/lib/ghc",
   Path::"/etc/ocamlfind.conf",
   Path::"/etc/octave.conf",
   Path::"/etc/perl/XML",
   Path::"/etc/emacs",
   Path::"/etc/chromium.d/default-flags",
   Path::"/etc/chromium/chromium.conf",
   Path::"/etc/fonts",
   Path::"/var/cache/fontconfig",
   Path::"/etc/papersize",
   Path::"/etc/paperspecs",
   Path::"/etc/ghostscript",
   Path::"/var/lib/ghostscript",
   Path::"/etc/ImageMagick-6",
   Path::"/etc/ImageMagick-7",
   Path::"/etc/libreoffice",
   Path::"/var/lib/libreoffice",
   Path::"/etc/texmf",
   Path::"/etc/texlive",
   Path::"/var/lib/texmf",
   Path::"/etc/groff",
   Path::"/etc/manpath.config",
   Path::"/etc/man_db.conf",
   Path::"/etc/asciidoc",
   Path::"/etc/xml",
   Path::"/etc/sgml",
   Path::"/var/lib/sgml-base",
   Path::"/var/lib/aspell"]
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

// A patch may edit a page that has scripts, if it adds and alters none. This is the only release.
// `unless { context.introduced }` says the same, but a node of the first version refuses that.
@id("edits-keep-a-pages-scripts")
permit (
  principal,
  action == Action::"release",
  resource == Finding::"script"
)
unless
{
  if context has introduced then context.introduced else context.path like "*"
};
