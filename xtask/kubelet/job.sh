# Runs in the guest, as root: makes it a Kubernetes host.
set -eu
grep -q riginit= /proc/cmdline
tools=/opt/tools
mkdir -p $tools /etc/cni/net.d /etc/containerd /srv/volume /lib/modules
mount -o ro /dev/vdb $tools
export PATH=/usr/sbin:/usr/bin:$tools/usr/bin:$tools/usr/sbin
printf '%s\n' $tools/usr/lib/x86_64-linux-gnu $tools/lib/x86_64-linux-gnu >/etc/ld.so.conf.d/zz-tools.conf
ldconfig
ln -s $tools/lib/modules/* /lib/modules/
ln -sf $tools/bin/kmod /usr/sbin/modprobe

modprobe -a virtio_net veth nf_conntrack nf_conntrack_netlink nf_tables
busybox ip link set dev "$(ls /sys/class/net | grep -vx lo)" name wire up
busybox ip address add 192.0.2.15/24 dev wire
busybox ip route add default via 192.0.2.2
echo 1 >/proc/sys/net/ipv4/ip_forward
# The pods start with no loop device to spare.
rm -f /dev/loop[0-9]*

cat >/etc/cni/net.d/pods.conflist <<'JSON'
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}
]}
JSON
cat >/etc/containerd/config.toml <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/stockade-pause:dev"
cni.bin_dir = "$tools/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
TOML
cat >/etc/kubelet.yaml <<'YAML'
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
clusterDNS: [192.0.2.15]
clusterDomain: cluster.local
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
makeIPTablesUtilChains: false
# Emulation is slow.
runtimeRequestTimeout: 10m
localStorageCapacityIsolation: false
YAML

containerd >containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
ctr --namespace k8s.io images import --base-name localhost/stockade-pause $tools/pause.tar
for image in server node; do ctr --namespace k8s.io images import $image.tar; done
dnsmasq --conf-file=/dev/null --user=root --no-resolv --no-hosts --local=/#/ --addn-hosts="$PWD/hosts"
kube-proxy --kubeconfig guest.kubeconfig --hostname-override localhost --proxy-mode nftables \
  --conntrack-max-per-core 0 >kube-proxy.log 2>&1 &
kubelet --kubeconfig "$PWD/guest.kubeconfig" --config /etc/kubelet.yaml --hostname-override localhost --node-ip 192.0.2.15 \
  --housekeeping-interval 1m >kubelet.log 2>&1
