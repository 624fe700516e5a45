# Runs in the guest, and only there: an unbounded fork bomb, with an ordinary task and the suite beside it.
set -eu
grep -q riginit= /proc/cmdline
stockade=/usr/local/bin/stockade

mkfifo /run/bomb
$stockade run --processes 64 --cpus 0.2 -- python3 -Sc '
import os
while True:
    try:
        os.fork()
    except OSError:
        os.getpid() == 2 and os.write(1, b".")' >/run/bomb 2>/run/bomb.log &
bomb=$!
# The first dot says that it has filled its limit.
exec 3</run/bomb
dd bs=1 count=1 <&3 >/dev/null 2>&1
cat <&3 >/dev/null &

test "$($stockade run -- sh -c 'seq 100 | sort -n | tail -n 1')" = 100
$stockade verify --only fork-bomb/processes --only secret-read/file >/dev/null
kill -0 $bomb
kill -TERM $bomb
wait $bomb || test $? = 143
grep 'processes limit' /run/bomb.log
test -z "$(find /sys/fs/cgroup -name 'stockade-task-*')"
echo "an ordinary task finished beside an unbounded fork bomb"
