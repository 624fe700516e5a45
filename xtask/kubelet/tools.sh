#!/bin/bash
# tools.sh RIG KUBERNETES DISK: make a disk with what the rig's 6.1 guest lacks to be a Kubernetes host.
# KUBERNETES is a folder with kubelet and kube-proxy. Nothing is installed on this host.
set -euo pipefail
rig=$1 kubernetes=$2 disk=$3
work=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$work"' EXIT
cd "$work"

release=$(basename "$rig"/k6.1/boot/vmlinuz-*)
release=${release#vmlinuz-}
apt-get -qq -o APT::Sandbox::User=root download "linux-image-$release" containerd runc containernetworking-plugins kmod \
  busybox-static dnsmasq-base nftables libnftables1 libnftnl11 libmnl0 libjansson4 libedit2 libbsd0 libxtables12 libnetfilter-conntrack3 libnfnetlink0
mkdir root
dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xC root --wildcards '*/modules.*' '*/kernel/net/*' '*/kernel/lib/*' \
  '*/veth.ko' '*/virtio_net.ko' '*/net_failover.ko'
rm linux-image-*.deb
for package in *.deb; do dpkg -x "$package" root; done
depmod -b root "$release"
cp "$kubernetes"/{kubelet,kube-proxy} root/usr/bin/

# Holds a pod's namespaces, in place of the image that containerd would pull.
umoci init --layout pause
umoci new --image pause:dev
umoci insert --image pause:dev root/bin/busybox /sleep
umoci config --image pause:dev --config.entrypoint /sleep --config.entrypoint 1d
tar -cf root/pause.tar -C pause .

rm -f "$disk"
mke2fs -q -t ext4 -d root "$disk" 1G >/dev/null
