#!/bin/sh
# Usage: make-venv.sh PYTHON VENV LOCK
# Make a virtual environment that holds the locked packages, and this checkout as an editable install.
set -eu
python=$1 venv=$2 lock=$3

# Debian's Python has no pip without python3-venv, which only root can install. pip's wheel can install itself.
install_debians_pip() {
    apt=$(mktemp -d)
    trap 'rm -rf "$apt"' EXIT
    mkdir -p "$apt/lists/partial"
    printf '#clear APT::Update::%s;\n' Post-Invoke Post-Invoke-Success >"$apt/no-hooks"
    set -- -qq --config-file "$apt/no-hooks" -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt" \
        -o "APT::Sandbox::User=$(id -un)"
    apt-get "$@" update
    (cd "$apt" && apt-get "$@" download python3-pip-whl && dpkg-deb --extract python3-pip-whl_*.deb .)
    set -- "$apt"/usr/share/python-wheels/pip-*.whl
    "$venv/bin/python" "$1/pip" install --quiet --no-index "$1"
}

pip() { "$venv/bin/python" -m pip --disable-pip-version-check "$@"; }

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "condor-shim needs Python 3.11 or later. Name one with: make PYTHON=/path/to/python" >&2
    exit 1
fi

[ -x "$venv/bin/python" ] || "$python" -m venv --without-pip "$venv"
pip --version >/dev/null 2>&1 || "$venv/bin/python" -m ensurepip >/dev/null 2>&1 || install_debians_pip
pip install --quiet 'pip>=26' # over twice as fast as the one that Python 3.11 brings
pip install --quiet --no-compile --require-hashes --no-deps --requirement "$lock"
pip install --quiet --no-deps --editable .
if ! pip check >/dev/null; then
    pip check >&2 || echo "$lock does not satisfy pyproject.toml. Run: make lock" >&2
    exit 1
fi
