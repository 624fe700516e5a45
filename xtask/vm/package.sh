# Runs in a guest with systemd, as root: installs the package, and runs a fleet from its units.
set -eu
export PATH=/usr/sbin:/usr/bin
trap '[ $? = 0 ] || journalctl --no-pager -n 60 -u stockade-server -u stockade-node' EXIT

# eventually COMMAND...: waits until it succeeds. The count only keeps a failure from hanging.
eventually() {
  for _ in $(seq 75); do
    "$@" >/dev/null 2>&1 && return
    [ "$(systemctl show --value -p NRestarts stockade-server stockade-node | tr -d '0\n')" ] && break
    sleep 8
  done
  "$@"
}
# is EXPECTED ACTUAL WHAT
is() {
  [ "$1" = "$2" ] || { echo "$3: expected '$1', got '$2'" && exit 1; }
  echo "$3"
}
# main UNIT FIELD: a field of the status of the unit's main process.
main() { sed -n "s/^$2:\t\([^\t]*\).*/\1/p" "/proc/$(systemctl show --value -p MainPID "$1")/status"; }
# node EXPRESSION: Python, about the only entry `n` of the fleet's list.
node() { stockade fleet list --json | python3 -c "import json, sys; [n] = json.load(sys.stdin); print($1)"; }
settled() { node 'n["state"]' | grep -x 'ready\|quarantined'; }

dpkg --install stockade_*.deb >/dev/null
is 'inactive inactive' "$(systemctl is-active stockade-server stockade-node | xargs)" 'the package starts nothing'

# Decoys that the policy grants to `writer`: the unit opens only the first for writing.
mkdir -p /srv/opened /srv/closed /etc/stockade/policies /etc/systemd/system/stockade-node.service.d
echo decoy | tee /srv/closed/file >/var/lib/stockade-server/decoy
printf '[Service]\nReadWritePaths=/srv/opened\n' >/etc/systemd/system/stockade-node.service.d/write.conf
install -d -o stockade-server -m 700 /srv/closed
printf '[tasks.shell]\n[tasks.writer]\n[tasks.other]\n' >/etc/stockade/policies/tasks.toml
cat >/etc/stockade/policies/main.cedar <<'CEDAR'
permit (principal, action == Action::"run", resource);
permit (principal, action in [Action::"read", Action::"execute"], resource)
when { resource in [Path::"/usr", Path::"/bin", Path::"/lib", Path::"/lib64"] };
permit (principal, action == Action::"read", resource in Path::"/etc");
permit (principal == Task::"writer", action in [Action::"read", Action::"write"], resource)
when { resource in [Path::"/srv/opened", Path::"/srv/closed"] };
permit (principal == Task::"other", action in [Action::"read", Action::"write"], resource)
when { resource in Path::"/var/lib/stockade-server" };
CEDAR

echo 'OPTIONS=--listen 0.0.0.0:7420 --advertise 127.0.0.1:7420 --policies /etc/stockade/policies' >>/etc/stockade/server.env
systemctl enable --quiet --now stockade-server
eventually test -e /var/lib/stockade-server/env
. /var/lib/stockade-server/env
echo "STOCKADE_JOIN=$(stockade fleet invite)" >>/etc/stockade/node.env
systemctl enable --quiet --now stockade-node
eventually settled
enrolled=$(node 'n["id"]')
# The safe lists refuse the grants of the other two tasks, so nothing can be probed under those.
failures='[probe for probe in n["report"]["suite"]["failures"] if probe.get("task") not in ("writer", "other")]'
is 'ready []' "$(node "n['state'], $failures")" 'the node enrols, and passes its suite under the unit'

for unit in stockade-server stockade-node; do
  is "$(id -u $unit) 0000000000000000" "$(main $unit Uid) $(main $unit CapEff)" "$unit has its own user and no capability"
done
mkdir /root/in && echo 'console.log(6 * 7)' >/root/in/answer.js
stockade run --in /root/in --out /root/out -- sh -c 'node answer.js >/output/answer.txt'
is 42 "$(cat /root/out/answer.txt)" 'a task runs, with files in and out'
is '[]' "$(node 'n["report"]["facts"]["unrestricted"]')" 'a first installation has safe lists'
is refused "$(stockade run --task writer -- true 2>&1 | grep -q -e --writable && echo refused)" \
  'they let no policy make a folder writable'
status=0
stockade run --memory 32MiB -- python3 -c 'b"x" * (128 << 20)' 2>/dev/null || status=$?
is '137 0' "$status $(systemctl show --value -p NRestarts stockade-node)" 'a task out of memory ends alone'

# Without the lists, as after an upgrade, only the unit stands between a policy and the host.
printf 'STOCKADE_TEST_PROBES=escape/clone3\nSTOCKADE_SAFE_LISTS=false\n' >/etc/stockade/node.env
systemctl restart stockade-node
eventually settled
is "$enrolled again" "$(node 'n["id"]') $(stockade run -- echo again)" 'a node restarts without its join token'
is 'grantable writable' "$(node '*n["report"]["facts"]["unrestricted"]')" 'a node without the lists is marked'
is 'written decoy' "$(stockade run --task writer -- sh -c '
  echo written >/srv/opened/file; cat /srv/opened/file /srv/closed/file
  echo written >/srv/closed/file && echo escaped' 2>/dev/null | xargs)" \
  'a policy can make only the listed folder writable'
is '' "$(stockade run --task other -- cat /var/lib/stockade-server/decoy 2>/dev/null)" \
  "a policy cannot expose the server's folder"

pids() { systemctl show --value -p MainPID stockade-server stockade-node | xargs; }
before=$(pids)
dpkg --install stockade_*.deb >/dev/null
is "$before still" "$(pids) $(stockade run -- echo still)" 'an upgrade restarts nothing, and the old processes go on working'

# The server restarts into the new binary, with a key that only root can read, and under AppArmor.
names='-subj /CN=decoy -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE'
openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 $names \
  -keyout /root/tls.key -out /etc/stockade/tls.pem 2>/dev/null
sed -i 's|^OPTIONS=.*|& --tls-cert /etc/stockade/tls.pem --tls-key /run/credentials/stockade-server.service/tls.key|' \
  /etc/stockade/server.env
cp -r apparmor.d /etc/
./apparmor_parser --replace --skip-cache --config-file /dev/null /usr/share/stockade/apparmor/stockade-server
mkdir /etc/systemd/system/stockade-server.service.d
printf '[Service]\nLoadCredential=tls.key:/root/tls.key\nAppArmorProfile=stockade-server\n' \
  >/etc/systemd/system/stockade-server.service.d/more.conf
systemctl daemon-reload
systemctl restart stockade-server
export STOCKADE_CA=/etc/stockade/tls.pem
eventually stockade run -- true
is "$enrolled" "$(node 'n["id"]')" 'the server takes its TLS key from a credential, and keeps its fleet'
is 'stockade-server (enforce)' "$(cat "/proc/$(systemctl show --value -p MainPID stockade-server)/attr/apparmor/current")" \
  'it runs under its AppArmor profile'
is '' "$(dmesg | grep 'apparmor="DENIED"')" 'the profile denies it nothing'
# confined FOLDER: whether the binary can read that policy folder under the profile.
confined() {
  sh -c 'echo exec stockade-server >/proc/self/attr/apparmor/exec && exec stockade policy check "$0"' "$1" </dev/null 2>&1 |
    grep -c 'Permission denied' || true
}
cp -r /etc/stockade/policies /srv/policies
is '0 1' "$(confined /etc/stockade/policies) $(confined /srv/policies)" 'the profile keeps it from other folders'

dpkg --purge stockade >/dev/null 2>&1
is 'inactive inactive' "$(systemctl is-active stockade-server stockade-node | xargs)" 'a purge stops both units'
is decoy "$(cat /var/lib/stockade-server/decoy)" "a purge keeps the server's folder"
is '' "$(ls /etc/stockade/node-lists.env 2>/dev/null)" 'a purge removes the lists'
