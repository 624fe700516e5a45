#!/bin/bash
# images.sh STORAGE LAYOUT BINARY OUT: build deploy/Containerfile around a ready BINARY, on the tag `base`
# of the OCI LAYOUT. Writes OUT/{server,node}.tar. Layers are kept in STORAGE for the next time.
set -euo pipefail
storage=$1 layout=$2 binary=$3 out=$4
containerfile=$(dirname "$0")/../../deploy/Containerfile
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
cp "$binary" "$context/stockade"

buildah() { command buildah --root "$storage/root" --runroot "$storage/run" --storage-driver overlay "$@"; }

buildah tag "$(buildah pull --quiet "oci:$layout:base")" localhost/base
for target in server node; do
  name=localhost/stockade-$target:dev
  # This kind of isolation makes no cgroup and no network on the host.
  buildah build --quiet --isolation chroot --pull-never --layers --file "$containerfile" \
    --build-arg BASE_IMAGE=localhost/base --build-arg BINARY=ready \
    --target $target --tag $name "$context" >/dev/null
  rm -f "$out/$target.tar"
  buildah push --quiet $name "docker-archive:$out/$target.tar:$name"
done
buildah rm --all >/dev/null
buildah rmi --prune >/dev/null
