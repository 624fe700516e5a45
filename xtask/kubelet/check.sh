# Runs beside the cluster of cluster.sh, in which the chart is installed. Follows docs/kubernetes.md.
set -euo pipefail
chart=$(dirname "$0")/../../deploy/helm/stockade
nodes=--selector=app.kubernetes.io/component=node

# eventually COMMAND...: waits until it succeeds. The count only keeps a failure from hanging.
eventually() {
  for _ in $(seq 60); do
    "$@" >/dev/null 2>&1 && return
    sleep 15
  done
  "$@"
}
# is EXPECTED ACTUAL WHAT
is() {
  [ "$1" = "$2" ] || { echo "$3: expected '$1', got '$2'" && exit 1; }
  echo "$3"
}
in_server() { kubectl exec deploy/stockade-server-0 -- sh -ec "$1"; }
stockade() { ./stockade "$@"; }
# node EXPRESSION: Python, about the only entry `n` of the fleet's list.
node() { stockade fleet list --json | python3 -c "import json, sys; [n] = json.load(sys.stdin); print($1)"; }
state_is() { node 'n["state"]' | grep -Ex "$1"; }
pod() { kubectl get pods $nodes -o jsonpath="{.items[*].$1}"; }
rolled_out() { kubectl rollout status --timeout 20m "$1" >/dev/null; }
upgrade() { helm upgrade stockade "$chart" --reuse-values "$@" >/dev/null; }

eventually kubectl get node localhost >/dev/null
rolled_out deploy/stockade-server-0
is '65532 0000000000000000 2' "$(in_server 'id -u; sed -n "s/^\(CapEff\|Seccomp\):\t//p" /proc/1/status' | xargs)" \
  "the server is ready, with no privilege and the runtime's filter"
eventually in_server '. /var/lib/stockade/env; STOCKADE_SERVER=https://stockade.fleet.svc:7420 stockade fleet list'
echo "its certificate is good for the Service's name, beside an advertised one"

# From here on the caller is on the host, which is far quicker.
eval "$(in_server 'cat /var/lib/stockade/env')"
STOCKADE_CA=$PWD/ca.pem
in_server 'cat /var/lib/stockade/ca.pem' >ca.pem
while sleep 1; do kubectl port-forward deploy/stockade-server-0 7420 || true; done >port-forward.log 2>&1 &

helm get notes stockade | grep '^  ' | bash -eo pipefail >/dev/null
kubectl label node localhost stockade/node=true >/dev/null
kubectl taint node localhost stockade/node=true:NoSchedule >/dev/null
upgrade --set node.joinSecret=stockade-join
rolled_out daemonset/stockade-node
eventually state_is 'ready|quarantined' >/dev/null
enrolled=$(node 'n["id"]')
is 'ready [] []' "$(node 'n["state"], n["report"]["suite"]["failures"], n["report"]["facts"]["unrestricted"]')" \
  'a node enrols by the printed command, passes its suite, and has safe lists'

mkdir input && echo 'echo $((6 * 7)) >/output/answer.txt' >input/answer.sh
stockade run --in input --out output -- sh answer.sh
is 42 "$(cat output/answer.txt)" 'a task runs, with files in and out'
is '0 ext2/ext3' "$(stockade run --task builder -- sh -c 'id -u; stat -fc %T /workspace' | xargs)" \
  'a task is root inside, with storage on a loop device that is newer than the pod'
status=0
stockade run --memory 32MiB -- python3 -c 'b"x" * (128 << 20)' 2>/dev/null || status=$?
is '137 0' "$status $(pod 'status.containerStatuses[0].restartCount')" 'a task out of memory ends alone'

# The task lasts until its input ends. The next pod need not repeat the whole suite.
mkfifo stdin
stockade run -- sh -c 'echo started; cat; echo finished' <stdin >stdout &
task=$!
exec 3>stdin
eventually grep -q started stdout
old=$(pod metadata.name)
upgrade --set-json 'node.env=[{"name": "STOCKADE_TEST_PROBES", "value": "escape/clone3"}]'
eventually state_is drained >/dev/null
is "$old" "$(pod metadata.name)" 'an upgrade drains the node, whose pod stays while a task runs'
exec 3>&-
wait $task
is 'started finished' "$(xargs <stdout)" 'that task finishes'
rolled_out daemonset/stockade-node
eventually state_is ready >/dev/null
[ "$(pod metadata.name)" != "$old" ]
is "$enrolled again" "$(node 'n["id"]') $(stockade run -- echo again)" 'the next pod is the same node'

upgrade --set 'server.trustedProxies={198.51.100.1/32}'
rolled_out deploy/stockade-server-0
eventually state_is ready >/dev/null
is "$enrolled back" "$(node 'n["id"]') $(stockade run -- echo back)" 'a new pod of the server has the same fleet, and the node returns'
