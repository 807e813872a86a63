#!/usr/bin/env bash
# Runs a command with an environment for each framework, first installing those that are missing or out of date.
# A framework whose TRT_PIPELINE_<NAME>_PYTHON is already set is used as it is.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
environments=${EXPORTER_VENVS:-$root/.venv-exporters}

install() {
    local folder=$environments/$1 pins=$root/tests/export/frameworks/requirements/$1.txt
    cmp -s "$pins" "$folder/installed.txt" && return
    echo "Installing $1 into $folder" >&2
    "${PYTHON:-python3}" -m venv "$folder"
    # Most of a framework is never imported, so compiling all of it would only double the wait.
    "$folder/bin/pip" install --quiet --no-compile --disable-pip-version-check -r "$pins"
    cp "$pins" "$folder/installed.txt"
}

installing=()
for framework in torch tensorflow paddle; do
    variable=TRT_PIPELINE_$(tr '[:lower:]' '[:upper:]' <<<"$framework")_PYTHON
    if [[ -z ${!variable:-} ]]; then
        install "$framework" &
        installing+=($!)
        export "$variable=$environments/$framework"
    fi
done

status=0
for job in ${installing[@]+"${installing[@]}"}; do
    wait "$job" || status=$?
done
((status == 0)) || exit "$status"
exec "$@"
