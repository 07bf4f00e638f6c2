#!/bin/sh
# The entry point of the Redis containers. Its arguments are options for redis-server.
# Every write is synced to disk, and REDISCLI_AUTH is the password, unless it is empty.
set -eu

socket=${TMPDIR:-/tmp}/redis-$$.sock
call_redis() { redis-cli -e -s "$socket" --user default "$@"; }

# A crash can leave half a transaction at the end of the append-only file. Redis ignores it at the
# next start, but replays it at the one after that if more writes have followed it. So writes are
# refused, for lack of a replica, until the file has been rewritten.
allow_writes_after_rewrite() {
    until call_redis bgrewriteaof; do
        kill -0 $$
        sleep 0.1
    done
    while call_redis info persistence | grep -Eq '^aof_rewrite_(in_progress|scheduled):1'; do
        sleep 0.1
    done
    # After a failure, the restart policy tries again.
    call_redis info persistence | grep -q '^aof_last_bgrewrite_status:ok' || { kill $$ && exit; }
    call_redis config set min-replicas-to-write 0
}
allow_writes_after_rewrite >/dev/null 2>&1 &

password=nopass
[ -z "$REDISCLI_AUTH" ] || password=#$(printf %s "$REDISCLI_AUTH" | sha256sum | cut -c 1-64)

# The configuration goes through standard input, because other users can see arguments.
exec docker-entrypoint.sh redis-server - "$@" <<EOF
appendonly yes
appendfsync always
min-replicas-to-write 1
unixsocket $socket
user default on $password ~* &* +@all
EOF
