#!/bin/sh
# Usage: environments.sh UV NAME... Makes each pinned environment in .venv/environments, installs shardwriter into it,
# checks that no pin has moved, and runs the tests that compare with that environment's stock TFDS.
set -eu
uv=$1
shift
for name; do
    # An older TFDS fails with a newer tensorflow-metadata, array-record, protobuf or setuptools.
    case $name in
    oldest) python=3.10 pins="tensorflow-cpu==2.14.1 tensorflow-datasets==4.9.2 apache-beam==2.52.0 tensorflow-metadata==1.14.0 array-record==0.2.0 numpy==1.24.4 protobuf==3.20.3 setuptools<81" ;;
    old) python=3.10 pins="tensorflow-cpu==2.15.1 tensorflow-datasets==4.9.3 apache-beam==2.52.0 tensorflow-metadata==1.15.0 setuptools<81" ;;
    middle) python=3.12 pins="tensorflow-cpu==2.18.1 tensorflow-datasets==4.9.7 apache-beam==2.63.0 tensorflow-metadata==1.16.1 setuptools<81" ;;
    newest) python=3.13 pins="tensorflow tensorflow-datasets apache-beam" ;;
    nightly) python=3.13 pins="tensorflow-cpu tensorflow-datasets apache-beam protobuf<7" ;;
    *) echo "There is no environment named $name." >&2 && exit 2 ;;
    esac
    folder=.venv/environments/$name
    if ! interpreter=$("$uv" python find --no-project "$python" 2>/dev/null); then
        interpreter=$PWD/.venv/environments/python$python/bin/python
        [ -x "$interpreter" ] || micromamba create -q -y -p "${interpreter%/bin/python}" -c conda-forge "python=$python"
    fi
    [ -d "$folder" ] || "$uv" venv --quiet --python "$interpreter" "$folder"
    # shellcheck disable=SC2086
    "$uv" pip install --quiet --python "$folder" --compile-bytecode $pins
    "$uv" pip freeze --quiet --python "$folder" |
        grep -E '^(tensorflow.*|apache-beam|numpy|protobuf|array-record|pyarrow|ml-dtypes|cloudpickle)==' >"$folder/pins.txt"
    "$uv" pip install --quiet --python "$folder" --compile-bytecode --constraints "$folder/pins.txt" --editable '.[audio,beam]' \
        pytest pytest-timeout pytest-xdist hypothesis pandas h5py scipy trustme
    if [ "$name" = nightly ]; then
        "$uv" pip install --quiet --python "$folder" --compile-bytecode --reinstall --no-deps tfds-nightly
        "$uv" pip freeze --quiet --python "$folder" | grep ^tfds-nightly== >>"$folder/pins.txt"
    fi
    echo "$name: Python $python" $(cat "$folder/pins.txt")
    "$folder/bin/pytest" --quiet --numprocesses 3 --dist loadfile -m "not slow" ${TESTS:-tests/codec/test_encoder.py \
        tests/codec/test_decode.py tests/preparation/test_parity.py tests/download/test_folders.py tests/download/test_command.py}
done
