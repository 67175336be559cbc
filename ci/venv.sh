#!/usr/bin/env bash
# Makes .venv, in which the checkout is importable. It takes $FERRULE_PYTHON, or else the newest
# Python present, since newer Pythons get newer releases of JAX.
source "$(dirname "$0")/common.sh"

newest_python() {
    local candidate
    for candidate in $(type -aP python3 python3.{11..20}) \
        "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.*/bin/python3; do
        "$candidate" -c 'import sys; print(sys.hexversion, sys.executable)' 2>/dev/null || true
    done | sort -n | tail -1 | cut -d' ' -f2-
}

if [ ! -x .venv/bin/uv ]; then
    python=${FERRULE_PYTHON:-$(newest_python)}
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "Ferrule needs Python 3.11 or later" >&2
        exit 1
    fi
    "$python" -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    "$python" -m venv --clear .venv
    .venv/bin/pip install --quiet --disable-pip-version-check uv
fi
.venv/bin/uv pip install --quiet --python .venv/bin/python --group dev
echo "$PWD/python" >"$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/ferrule.pth"
