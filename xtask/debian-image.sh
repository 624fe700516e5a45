#!/bin/bash
# debian-image.sh FOLDER: build the tests' Debian image as the OCI layout FOLDER/layout, from the
# mirror that this host's apt uses. The tag `base` has apt. The tag `python` adds a layer with Python and ps.
set -euo pipefail
cd "$1"
rm -rf work && mkdir work
trap 'rm -rf work' EXIT

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' 'Identifier: Packages' | sort -u | head -1)
[ -n "$mirror" ] || { echo "apt knows no Debian 12 mirror: run apt-get update" >&2; exit 1; }
apt-config dump | grep -i '^Acquire::\(http\|check\)' >work/apt.conf || true

# The first hook copies the root before Python goes in.
mmdebstrap --quiet --mode=root --variant=apt --aptopt="$PWD/work/apt.conf" \
  --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' \
  --customize-hook="cp -ax \"\$1\" '$PWD/work/base'" \
  --customize-hook='chroot "$1" apt-get install -qq --no-install-recommends python3 procps >/dev/null' \
  bookworm work/python "deb $mirror bookworm main"

add_layer() { # ROOT TAG
  rm -rf "$1"/etc/apt/apt.conf.d/*mmdebstrap "$1"/var/lib/apt/lists/* "$1"/var/cache/apt/*.bin \
    "$1"/var/cache/apt/archives/*.deb "$1"/dev/* "$1"/tmp/* "$1"/usr/sbin/policy-rc.d
  : >"$1/etc/resolv.conf"
  echo debian >"$1/etc/hostname"
  [ ! -e "$1/usr/sbin/start-stop-daemon.REAL" ] || mv "$1"/usr/sbin/start-stop-daemon{.REAL,}
  rm -rf work/bundle/rootfs && mv "$1" work/bundle/rootfs
  umoci repack --refresh-bundle --image "work/layout:$2" work/bundle
}
umoci init --layout work/layout
umoci new --image work/layout:empty
umoci config --image work/layout:empty --config.cmd bash \
  --config.env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
umoci unpack --image work/layout:empty work/bundle
add_layer work/base base
add_layer work/python python
umoci remove --image work/layout:empty
umoci gc --layout work/layout
chmod -R a+rX work/layout
rm -rf layout && mv work/layout layout
