#!/usr/bin/env bash
# Runs the core's tests on a copy of the package whose core is compiled with sanitizers.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r shardwriter tests benchmarks pyproject.toml "$copy"
cd "$copy"
rm -f shardwriter/native/*.so
gcc -std=gnu11 -O1 -g -shared -fPIC -fsanitize=address,undefined -fno-sanitize-recover=all shardwriter/native/*.c -lm \
    -isystem "$("$python" -c "import sysconfig; print(sysconfig.get_path('include'))")" -o shardwriter/native/core.so
# Python's own allocator would hide an overrun of a small object. Python never frees everything, so leaks are not counted.
export PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 FUZZ_EXAMPLES=${FUZZ_EXAMPLES:-3000}
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
    "$python" -m pytest --quiet --capture=sys --timeout=0 tests/native
