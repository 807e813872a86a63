#!/bin/sh
# quiet-entrypoint.sh ENTRYPOINT COMMAND...
# Runs COMMAND through an image's own ENTRYPOINT, whose banner goes to stderr so that it cannot spoil `--json`.
entrypoint=$1
shift
exec "$entrypoint" /bin/sh -c 'exec "$@" >&3 3>&-' sh "$@" 3>&1 >&2
