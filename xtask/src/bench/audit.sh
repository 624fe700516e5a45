#!/bin/bash
# audit.sh STOCKADE BENCHMARK EVENTS NODES LOADED: run the example `audit_benchmark` against two replicas
# on a PostgreSQL of their own, which is deleted afterwards. Needs root, and 1.3 GB for a million records.
set -euo pipefail
stockade=$(realpath "$1") benchmark=$(realpath "$2")
shift 2
work=$(mktemp -d /var/tmp/stockade-audit-XXXXXX)
chmod 755 "$work"
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -r "$work"' EXIT
cd "$work"
unset "${!STOCKADE_@}"

await() {
    for _ in {1..600}; do "$@" && return; sleep 0.1; done
    echo "gave up waiting for: $*" >&2
    exit 1
}

postgres=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
install -d -o nobody database
as_nobody=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
"${as_nobody[@]}" "$postgres/initdb" --no-sync --auth=trust --username=bench --encoding=UTF8 database/data >/dev/null
# Commits are flushed as usual. `wal_level` only spares the loading of the bulk its log.
"${as_nobody[@]}" "$postgres/postgres" -D database/data -k "$work/database" -c listen_addresses= \
    -c shared_buffers=2GB -c max_wal_size=2GB -c wal_level=minimal -c max_wal_senders=0 2>database.log &
export STOCKADE_DATABASE_URL="postgres:///postgres?user=bench&host=$work/database"
await "$postgres/pg_isready" -qd "$STOCKADE_DATABASE_URL"

# Each replica must be told the other's address, so the first one starts twice.
replica() {
    rm -f "$1/env"
    "$stockade" server --data "$1" --log error --requests-per-second 1000 "${@:2}" >/dev/null &
    await test -e "$1/env"
    # shellcheck source=/dev/null
    . "$1/env"
    address=${STOCKADE_SERVER#http://}
}
replica a --listen 127.0.0.1:0
first=$address first_process=$!
replica b --listen 127.0.0.1:0
kill $first_process
wait $first_process || true
replica a --listen "$first" --advertise "$first,$address"

"$benchmark" "$@"
"$postgres/psql" -XAt "$STOCKADE_DATABASE_URL" -c "
    SELECT format(E'\n%s records take %s, and their indexes %s', (SELECT max(seq) FROM stockade_audit),
        pg_size_pretty(sum(pg_table_size(relid))), pg_size_pretty(sum(pg_indexes_size(relid))))
    FROM pg_partition_tree('stockade_audit') WHERE isleaf"
