#!/bin/bash
# cluster.sh RIG DISK JOB: start a cluster whose only host is a guest, and run check.sh against it.
# Run it in new network and PID namespaces: nothing then leads out, and every daemon ends with it.
# The control plane runs here, because emulating it would take too long.
set -euo pipefail
rig=$1 disk=$2 here=$(dirname "$0")
[ $$ = 1 ] && [ "$(ip -brief link | wc -l)" = "$(ip -brief link | grep -c ' DOWN ')" ] ||
  { echo "this needs namespaces of its own" >&2 && exit 1; }
cd "$3"
export HOME=$PWD KUBECONFIG=$PWD/host.kubeconfig
ip link set lo up

# The guest reaches this namespace's loopback as 192.0.2.2.
openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=cluster -addext subjectAltName=IP:127.0.0.1,IP:192.0.2.2 \
  -keyout key.pem -out certificate.pem 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,tester,1,system:masters" >tokens.csv
kubeconfig() {
  cat <<YAML
apiVersion: v1
kind: Config
clusters: [{ name: it, cluster: { server: "https://$1:6443", certificate-authority: certificate.pem } }]
users: [{ name: it, user: { token: "$token" } }]
contexts: [{ name: it, context: { cluster: it, user: it, namespace: fleet } }]
current-context: it
YAML
}
(umask 077 && kubeconfig 127.0.0.1 >host.kubeconfig && kubeconfig 192.0.2.2 >guest.kubeconfig)

etcd --unsafe-no-fsync 2>etcd.log &
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=192.0.2.2 \
  --tls-cert-file=certificate.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv \
  --service-account-key-file=key.pem --service-account-signing-key-file=key.pem --service-account-issuer=cluster \
  --service-cluster-ip-range=203.0.113.0/24 --kubelet-preferred-address-types=Hostname --allow-privileged 2>kube-apiserver.log &
until kubectl get --raw /readyz >/dev/null 2>&1; do kill -0 $! && sleep 2 || exit 1; done
alone=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
kube-scheduler "${alone[@]}" 2>kube-scheduler.log &
kube-controller-manager "${alone[@]}" --node-monitor-grace-period=10m \
  --controllers=daemonset,deployment,replicaset,endpointslice,nodelifecycle,persistentvolume-binder,serviceaccount \
  2>kube-controller-manager.log &

kubectl create namespace fleet >/dev/null
kubectl create -f "$here/objects.yaml" >/dev/null
helm install stockade "$here/../../deploy/helm/stockade" --values "$here/values.yaml" >/dev/null
# The guest's DNS server answers from this file.
kubectl get services -o jsonpath='{range .items[*]}{.spec.clusterIP} {.metadata.name}.fleet.svc.cluster.local{"\n"}{end}' >hosts

cp "$here/job.sh" .
RIG_TIMEOUT=3600 "$here/../vm/run" "$rig" 6.1 systemd . -m 3072 \
  -drive file="$disk",format=raw,if=virtio,readonly=on \
  -netdev user,id=wire,net=192.0.2.0/24,ipv6=off,hostfwd=tcp:127.0.0.1:10250-192.0.2.15:10250 \
  -device virtio-net-pci,netdev=wire,romfile= &
guest=$!
bash "$here/check.sh" &
# The guest ends first only if it has failed.
wait -n -p ended $guest $! && [ "$ended" != $guest ] && exit

tail -n 15 out console.log {containerd,kubelet,kube-proxy}.log || true
kubectl get pods,events || true
kubectl logs --selector app.kubernetes.io/name=stockade --prefix --tail 30 || true
exit 1
