// The least that a program can do to make a sandbox like Stockade's: the same namespaces, cgroups
// and mounts, Landlock and a filter. It decides nothing, checks nothing and records nothing.
//
//     floor [cgroup=FOLDER | mount=PATH | link=PATH]... -- PROGRAM ARGUMENT...
//
// Each FOLDER is the caller's own v1 cgroup. Needs root.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) ((call) < 0 ? (perror(#call), _exit(125)) : (void)0)
#define EACH(key, value) \
  for (char **at = settings, *value; *at; at++) \
    if (!strncmp(*at, key "=", sizeof key) && (value = *at + sizeof key))

static char **settings, **command, group[32];

static char *join(const char *folder, const char *name) {
  char *path;
  MUST(asprintf(&path, "%s/%s", folder, name));
  return path;
}

static int put(const char *path, const char *text) {
  int file = open(path, O_WRONLY);
  return file < 0 || write(file, text, strlen(text)) < 0 ? -1 : close(file);
}

// Makes the folders above `path` in the new root, and returns its place there.
static char *place(char *path) {
  static char last[4096];
  for (char *slash = path + 1; (slash = strchr(slash, '/')); slash++) {
    if (!strncmp(last, path, slash - path + 1)) continue;
    *slash = 0;
    mkdir(path + 1, 0755);
    *slash = '/';
  }
  snprintf(last, sizeof last, "%s", path);
  return path + 1;
}

static void bind_host(char *path) {
  struct stat facts;
  MUST(stat(path, &facts));
  char *target = place(path);
  S_ISDIR(facts.st_mode) ? mkdir(target, 0755) : mknod(target, S_IFREG, 0);
  MUST(mount(path, target, 0, MS_BIND, 0));
}

static void mount_new(char *path, const char *kind) {
  mkdir(place(path), 0755);
  MUST(mount(kind, path + 1, kind, 0, 0));
}

static void enter_root(void) {
  MUST(mount(0, "/", 0, MS_PRIVATE | MS_REC, 0));
  MUST(mount("tmpfs", "/tmp", "tmpfs", 0, "mode=755"));
  MUST(chdir("/tmp"));
  EACH("mount", path) bind_host(path);
  EACH("link", path) {
    char target[4096] = {0};
    MUST(readlink(path, target, sizeof target - 1));
    MUST(symlink(target, place(path)));
  }
  struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID};
  mkdir("proc", 0755), mkdir("dev/pts", 0755), mkdir("output", 0755);
  MUST(mount_setattr(AT_FDCWD, ".", AT_RECURSIVE, &read_only, sizeof read_only));
  mount_new((char[]){"/proc"}, "proc");
  mount_new((char[]){"/dev/pts"}, "devpts");
  mount_new((char[]){"/output"}, "tmpfs");
  MUST(syscall(SYS_pivot_root, ".", "."));
  MUST(umount2(".", MNT_DETACH));
  MUST(chdir("/"));
}

static void confine(void) {
  struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
  MUST(ioctl(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &loopback));
  MUST(unshare(CLONE_NEWCGROUP | CLONE_NEWUSER));
  MUST(put("/proc/self/setgroups", "deny"));
  MUST(put("/proc/self/uid_map", "1000 0 1"));
  MUST(put("/proc/self/gid_map", "1000 0 1"));
  for (int capability = 0; !prctl(PR_CAPBSET_DROP, capability); capability++) {}
  MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));

  struct landlock_ruleset_attr handled = {(LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1};
  int rules = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
  struct landlock_path_beneath_attr all = {handled.handled_access_fs, open("/", O_PATH | O_CLOEXEC)};
  MUST(syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &all, 0));
  MUST(syscall(SYS_landlock_restrict_self, rules, 0));
  struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}));
}

static int wait_for(pid_t child) {
  int status;
  MUST(waitpid(child, &status, 0));
  return status != 0;
}

// PID 1. Its cgroups are there once it can read `ready`.
static int init(int ready) {
  MUST(unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS));
  int entrances[8], count = 0;
  MUST(read(ready, &(char){0}, 1));
  EACH("cgroup", folder) entrances[count++ % 8] = open(join(join(folder, group), "tasks"), O_WRONLY | O_CLOEXEC);
  enter_root();
  while (count--) MUST(write(entrances[count], "0", 1));
  confine();
  pid_t task = vfork();
  if (!task) MUST(execv(*command, command));
  return wait_for(task);
}

int main(int count, char **arguments) {
  for (settings = command = arguments + 1; *command && strcmp(*command, "--"); command++) {}
  if (command - arguments >= count - 1) return 125;
  *command++ = 0;
  snprintf(group, sizeof group, "stockade-floor-%d", getpid());
  int ready[2];
  MUST(pipe2(ready, O_CLOEXEC));
  pid_t first = syscall(SYS_clone, CLONE_NEWNS | CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0);
  if (!first) return init(ready[0]);
  EACH("cgroup", folder) {
    char *own = join(folder, group);
    MUST(mkdir(own, 0755));
    // Each hierarchy has only its own controller's files.
    put(join(own, "memory.limit_in_bytes"), "1G"), put(join(own, "memory.memsw.limit_in_bytes"), "1G");
    put(join(own, "pids.max"), "256"), put(join(own, "cpu.cfs_quota_us"), "200000");
  }
  MUST(write(ready[1], "", 1));
  int failed = wait_for(first);
  EACH("cgroup", folder) MUST(rmdir(join(folder, group)));
  return failed;
}
