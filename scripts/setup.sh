# shellcheck shell=bash
# Sourced by the other scripts: installs what is missing and builds in build/. It prints to standard error,
# so that standard output is the program's alone.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# install_packages PACKAGE...: installs those that are missing. A program of the same name will do.
install_packages() {
  local package missing=() as_root=()
  for package; do
    command -v "$package" >/dev/null && continue
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "This isn't Debian or Ubuntu, so assuming that you have: ${missing[*]}"
    return 0
  fi
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing and there is no sudo. As root, run: apt-get install ${missing[*]}"
      return 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || echo "Carrying on with the package lists that are here"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}"
} >&2

install_build_packages() {
  install_packages g++ cmake ninja-build libeigen3-dev libfmt-dev nlohmann-json3-dev zlib1g-dev \
    libstb-dev libcsv-dev libexif-dev libjpeg-dev libwebp-dev libminizip-dev libprotozero-dev \
    libdlpack-dev libcli11-dev libpcre2-dev libgtest-dev
}

# install_python_packages REQUIREMENTS FOLDER: makes a virtual environment, unless it already has just those.
install_python_packages() {
  install_packages python3 python3-venv
  cmp -s "$1" "$2/requirements.txt" && return 0
  python3 -m venv --clear "$2"
  "$2/bin/pip" install --quiet --disable-pip-version-check -r "$1"
  cp "$1" "$2/requirements.txt"
} >&2

# build TARGET [-DOPTION=VALUE...]: configures the first time and when given options, then builds.
build() {
  local target=$1
  shift
  if (($#)) || [[ ! -e $root/build/build.ninja && ! -e $root/build/Makefile ]]; then
    # Unlike -G, the variable leaves alone a folder that was configured by hand.
    CMAKE_GENERATOR=Ninja cmake -S "$root" -B "$root/build" "$@"
  fi
  cmake --build "$root/build" --target "$target" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
} >&2

# build_preset NAME: one of the sanitizers' builds in CMakePresets.json, which go to build/NAME/.
build_preset() {
  install_build_packages
  install_packages clang-19 libclang-rt-19-dev llvm-19
  (cd "$root" && cmake --preset "$@" && cmake --build --preset "$1" --parallel "$(nproc)")
} >&2

# in_shards PROGRAM ARGUMENT...: runs GoogleTest's tests on all cores. Small shards keep them busy to the end.
in_shards() {
  seq 0 15 | GTEST_TOTAL_SHARDS=16 xargs -P "$(nproc)" -I SHARD_NUMBER env GTEST_SHARD_INDEX=SHARD_NUMBER "$@"
}
