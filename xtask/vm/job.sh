# Runs in the guest, as root: the tests that match ./filter as ./user, then the scripts beside this one.
set -eu
user=$(cat user)
install -m 755 stockade e2e /usr/local/bin/
tests="STOCKADE_TEST_BINARY=/usr/local/bin/stockade STOCKADE_TEST_CASES=12 e2e --test-threads=1 $(cat filter)"
uname -r
# Distributions with cgroups v1 mount this controller too, and `runs freeze` needs it.
if [ -d /sys/fs/cgroup/pids ]; then
  mkdir /sys/fs/cgroup/freezer
  mount -t cgroup -o freezer cgroup /sys/fs/cgroup/freezer
fi
# A real login, so that an ordinary user has only what systemd gives every user.
su --login "$user" --command "stockade doctor && $tests"
# How `cargo xtask test` becomes an ordinary user, with each kind of cgroups.
STOCKADE_TEST_BINARY=/usr/local/bin/stockade sh ./as-user.sh /usr/local/bin/stockade run -- true
[ ! -e package.sh ] || sh ./package.sh
[ "$user" != root ] || sh ./fork-bomb.sh
sh ./refusals.sh
