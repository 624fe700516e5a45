#!/bin/sh
# Makes the console's copy of CodeMirror from the versions in package-lock.json. It needs npm.
# The same lock file gives the same bytes. With --check it compares them, and changes nothing.
set -eu
export LC_ALL=C
here=$(cd "$(dirname "$0")" && pwd)
vendor=$here/../../crates/control-plane/src/console/vendor
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$here/package.json" "$here/package-lock.json" "$here/.npmrc" "$here/entry.js" .
npm ci --silent

mkdir out
node_modules/.bin/esbuild entry.js --bundle --minify --line-limit=500 --format=esm --target=es2022 \
    --banner:js='// CodeMirror, as xtask/codemirror/build.sh bundles it. See licences.txt beside it.' \
    --log-level=warning --outfile=out/codemirror.js
npm ls --omit=dev --all --parseable | tail -n +2 | sort | while read -r package; do
    node -p "const { name, version } = require('$package/package.json'); name + ' ' + version + '\n'"
    cat "$package"/LICENSE*
    echo
done >out/licences.txt

if [ "${1:-}" = --check ]; then
    diff -rq out "$vendor"
else
    cp out/* "$vendor"
fi
