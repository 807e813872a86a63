#!/usr/bin/env bash
# Builds the CPU image with buildah on a debootstrap base, then runs the demo in it as the image's own user.
# Needs root, but no Docker engine and no container registry.
#
#   IMAGE_WORK     where the base and the images are kept between runs (default: build/image)
#   DEBIAN_MIRROR  the mirror for the base (default: debootstrap's)
#
# The host's certificates and pip index are passed to the build as secrets, and buildah passes on its proxies.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(realpath -m "${IMAGE_WORK:-$root/build/image}")
readonly root work base=localhost/trt-pipeline-base:bookworm image=localhost/trt-pipeline:cpu

fail() {
  echo "error: $2" >&2
  exit "$1"
}

for tool in buildah debootstrap python3; do
  command -v "$tool" >/dev/null || fail 3 "$tool is not installed. On Debian, run \"apt install $tool\"."
done
[[ $EUID -eq 0 ]] || fail 3 "debootstrap needs root. Run this with sudo."

# A store of its own leaves the user's images alone.
builder() {
  BUILDAH_ISOLATION=chroot buildah --root "$work/store" --runroot "$work/run" "$@"
}

mkdir -p "$work"
scratch=$(mktemp -d "$work/scratch.XXXXXX")
container=
clean_up() {
  [[ -z $container ]] || builder rm "$container" >/dev/null
  rm -rf --one-file-system "$scratch"
}
trap clean_up EXIT

make_base() {
  debootstrap --variant=minbase bookworm "$scratch/rootfs" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
  rm -f "$scratch"/rootfs/var/cache/apt/archives/*.deb "$scratch"/rootfs/var/lib/apt/lists/*_*
  # debootstrap copies these two from the host. A container gets its own.
  truncate --size 0 "$scratch/rootfs/etc/resolv.conf" "$scratch/rootfs/etc/hostname"
  # As in Debian's own images, apt keeps no packages.
  echo 'Binary::apt-get::APT::Keep-Downloaded-Packages "false";' >"$scratch/rootfs/etc/apt/apt.conf.d/no-cache"
  container=$(builder from scratch)
  builder add --quiet "$container" "$scratch/rootfs" /
  builder config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  builder commit --quiet --rm "$container" "$base"
  container=
}

pip_setting() {
  python3 -m pip config get "global.$1" 2>/dev/null || true
}

build_image() {
  local index=${PIP_INDEX_URL:-$(pip_setting index-url)} certificates=${PIP_CERT:-$(pip_setting cert)} secrets=()
  certificates=${certificates:-${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}}
  if [[ -n $index ]]; then
    printf '[global]\nindex-url = %s\n' "$index" >"$scratch/pip.conf"
    secrets+=(--secret "id=pip_conf,src=$scratch/pip.conf")
  fi
  if [[ -f $certificates ]]; then
    secrets+=(--secret "id=ca_bundle,src=$certificates")
  fi
  builder bud --layers --pull-never --build-arg "BASE=$base" "${secrets[@]}" \
    --file "$root/docker/Dockerfile.cpu" --tag "$image" "$root"
}

run_demo() {
  install -d -m 777 "$scratch/out"
  container=$(builder from --pull-never "$image")
  [[ $(builder run "$container" -- id -u) != 0 ]] || fail 1 "the image runs as root."
  builder run --volume "$scratch/out:/work/out" "$container" -- trt-pipeline demo
  [[ -s $scratch/out/demo/model.plan ]] || fail 1 "the demo left no plan in the mounted folder."
  # Reads the bundle back, hashes and all.
  builder run --volume "$scratch/out:/work/out" "$container" -- trt-pipeline inspect out/demo
}

builder inspect --type image "$base" >/dev/null 2>&1 || make_base
build_image
run_demo
builder images "$image"
