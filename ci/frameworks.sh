#!/usr/bin/env bash
# Runs Python in the environment of a framework, with this checkout importable and the network
# blocked. The first run installs that environment: about 1.3 GB each.
#
#   ci/frameworks.sh tensorflow examples/train_keras.py
#   ci/frameworks.sh torch examples/train_torch.py
#   ci/frameworks.sh test
source "$(dirname "$0")/common.sh"

home=${FERRULE_FRAMEWORKS_PREFIX:-${XDG_CACHE_HOME:-$HOME/.cache}/ferrule}

install_tensorflow() {
    .venv/bin/uv venv --quiet --clear --python .venv/bin/python "$1"
    # TensorFlow 2.22 does not import with NumPy 2.6.
    .venv/bin/uv pip install --quiet --python "$1" 'tensorflow-cpu==2.22.*' 'numpy<2.6' pytest
}

# PyPI's torch needs several gigabytes of CUDA libraries even to import; conda-forge's does not.
install_torch() {
    if ! command -v micromamba >/dev/null; then
        echo "The PyTorch tests need micromamba, to install PyTorch from conda-forge." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
        python=3.12 libpython 'pytorch=2.9.*=cpu_generic*'
    .venv/bin/uv pip install --quiet --python "$1/bin/python" 'torch_xla==2.9.*' pytest
    # torch_xla links to libpython, and looks for it here.
    mkdir -p "$1/lib/python3.12/site-packages/torch_xla/lib"
    ln -sf "$1/lib/libpython3.12.so.1.0" "$1/lib/python3.12/site-packages/torch_xla/lib"
}

run() {
    local prefix=$home/$1
    if [ ! -e "$prefix/ready" ]; then
        echo "Installing $1 in $prefix" >&2
        "install_$1" "$prefix" >&2
        touch "$prefix/ready"
    fi
    PYTHONPATH=$PWD/python PJRT_DEVICE=FERRULE "$prefix/bin/python" "${@:2}"
}

unset PYTHONDONTWRITEBYTECODE
case ${1:-} in
tensorflow | torch)
    run "$1" framework-tests/offline.py "${@:2}"
    ;;
test)
    run tensorflow -m pytest --quiet framework-tests/test_{tensorflow*,c_client}.py
    run torch -m pytest --quiet framework-tests/test_torch.py
    XLA_STABLEHLO_COMPILE=1 run torch -m pytest --quiet framework-tests/test_torch.py
    ;;
*)
    echo "usage: $0 tensorflow|torch SCRIPT, or $0 test" >&2
    exit 2
    ;;
esac
