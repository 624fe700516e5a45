#!/bin/sh
# as-user.sh COMMAND...: run a command as an ordinary user who has cgroups beneath this process's own.
# Needs root. STOCKADE_TEST_BINARY names a stockade that the user can run. KEEP names variables to pass on.
# The user has $SUBORDINATE_IDS subordinate ids, 65536 by default, in a mount namespace of its own.
set -eu
# systemd reserves this id for temporary users, so it owns nothing.
user=61999
name=stockade-user-tests-$$
groups= entrances= accounts=
trap '[ -z "$accounts" ] || rm -r "$accounts"; [ -z "$groups" ] || find $groups -depth -type d -delete' EXIT
own() { sed -En "s/^[0-9]+:$1://p" /proc/self/cgroup; }

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  if [ -d /run/systemd/system ] && [ -z "${IN_SCOPE-}" ]; then
    IN_SCOPE=1 exec systemd-run --quiet --scope --property=Delegate=yes sh "$0" "$@"
  fi
  # A v2 cgroup hands its controllers down only while its processes are in a leaf.
  if [ -n "${IN_SCOPE-}" ]; then
    top=/sys/fs/cgroup$(own '')
    mkdir "$top/stockade-callers"
    echo $$ >"$top/stockade-callers/cgroup.procs"
    echo '+cpu +memory +pids' >"$top/cgroup.subtree_control"
  else
    "$STOCKADE_TEST_BINARY" doctor >/dev/null
  fi
  top=/sys/fs/cgroup$(own '')
  groups=${top%/stockade-callers}/$name
  mkdir -p "$groups/stockade-callers"
  echo '+cpu +memory +pids' >"$groups/cgroup.subtree_control"
  chown -R $user:$user "$groups"
  entrances=$groups/stockade-callers/cgroup.procs
else
  for controllers in $(cut -d: -f2 /proc/self/cgroup | grep -Ew 'memory|pids|cpu|cpuacct|freezer'); do
    group=/sys/fs/cgroup/$controllers$(own "$controllers")/$name
    mkdir "$group"
    groups="$groups $group" entrances="$entrances $group/tasks"
    chown $user:$user "$group"
  done
fi

accounts=$(mktemp -d)
{ cat /etc/passwd; echo "$user:x:$user:$user::/nonexistent:/bin/false"; } >"$accounts/passwd"
# These lie above the ids that useradd hands out, and below those of Stockade's tasks.
echo "$user:$((0x6fff0000)):${SUBORDINATE_IDS-65536}" | tee "$accounts/subuid" >"$accounts/subgid"
chmod 644 "$accounts"/*

(
  for entrance in $entrances; do echo 0 >"$entrance"; done
  for kept in ${KEEP-}; do set -- "$kept=$(printenv "$kept")" "$@"; done
  exec unshare --mount sh -ec 'for file in "$0"/*; do mount --bind "$file" "/etc/${file##*/}"; done; exec "$@"' \
    "$accounts" setpriv --reuid=$user --regid=$user --clear-groups \
    env -i PATH=/usr/bin:/bin HOME=/nonexistent STOCKADE_TEST_BINARY="$STOCKADE_TEST_BINARY" "$@"
)
