#!/usr/bin/env bash
# Runs the core's tests with Debian's Python for arm64, under qemu. That Python is only unpacked, into a temporary folder.
set -euo pipefail
uv=$(realpath "$1")
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
apt-get install -qq --yes --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user >/dev/null
mkdir -p "$root"/apt/{lists,archives}/partial
touch "$root/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
    -o Dir::State="$root/apt" -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt")
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --no-install-recommends python3 libpython3-dev libstdc++6
for package in "$root"/apt/archives/*.deb; do dpkg --extract "$package" "$root"; done
version=$(basename "$root"/usr/include/python3.* | cut -c7-)
"$uv" pip install --quiet --target "$root/packages" --python-platform aarch64-manylinux_2_28 --python-version "$version" \
    --only-binary :all: numpy protobuf fastcrc pillow psutil xxhash isal ml-dtypes pytest pytest-timeout hypothesis
cp -r shardwriter tests pyproject.toml "$root"
cd "$root"
rm -f shardwriter/native/*.so
aarch64-linux-gnu-gcc -std=gnu11 -O3 -Wall -Wextra -Werror -shared -fPIC shardwriter/native/*.c -lm \
    -isystem "usr/include/python$version" -idirafter usr/include -o shardwriter/native/core.so
FUZZ_EXAMPLES=100 PYTHONPATH=packages qemu-aarch64 -L . usr/bin/python3 -m pytest --quiet tests/native
