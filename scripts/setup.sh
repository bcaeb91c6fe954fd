#!/bin/sh
# Installs what a make target needs and does not have yet: system packages, then .venv from a lock file.
set -eu
cd "$(dirname "$0")/.."

say() { echo "setup: $*" >&2; }
fail() { say "$@"; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }
works() { "$@" >/dev/null 2>&1; }

find_python() {
    for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if works "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "$candidate"
            return
        fi
    done
    fail "Python 3.11 or newer is needed. Install it, or name it: PYTHON=/path/to/python3"
}

# A .venv that was moved or copied still runs the code of the checkout that it came from.
venv_is_usable() {
    [ -x .venv/bin/python ] && [ -f .venv/bin/pip ] && grep -qF "$(pwd -P)/.venv/bin/python" .venv/bin/pip
}

# Debian keeps PostgreSQL's server programs off the PATH.
has_postgres() {
    has initdb || works ls /usr/lib/postgresql/*/bin/initdb
}

# /usr/sbin is not on an ordinary user's PATH.
has_pgbouncer() {
    has pgbouncer || works ls /usr/sbin/pgbouncer
}

# Oracle's stand-in needs orafce in the PostgreSQL that the tests start, which is the newest.
missing_orafce() {
    version=$(ls -v /usr/lib/postgresql/*/bin/initdb 2>/dev/null | tail -n 1 | cut -d / -f 5)
    [ -z "$version" ] || works ls "/usr/share/postgresql/$version/extension/orafce.control" ||
        echo "postgresql-$version-orafce"
}

missing_packages() {
    if ! venv_is_usable && ! works "$python" -c 'import ensurepip, venv'; then
        case "${python##*/}" in
            python3.*) echo "${python##*/}-venv" ;;
            *) echo python3-venv ;;
        esac
    fi
    [ "$purpose" != tools ] || return 0
    has redis-server || echo redis-server
    [ "$purpose" != demo ] || return 0
    has_postgres || echo postgresql
    has_pgbouncer || echo pgbouncer
    has isql || echo unixodbc
    works odbcinst -q -d -n "PostgreSQL Unicode" || echo odbc-postgresql
    works odbcinst -q -d -n FreeTDS || echo tdsodbc
    has sqlite3 || echo sqlite3
    # The run on containers has a MySQL of its own, and needs none of the rest.
    [ "$purpose" != legacy ] || return 0
    has ip || echo iproute2
    # The core packages start no service.
    has mariadb-install-db || echo mariadb-server-core mariadb-client-core
    works odbcinst -q -d -n "MariaDB Unicode" || echo odbc-mariadb
    has git || echo git
    has chromium || has chromium-browser || has google-chrome || echo chromium
    has promtool || echo prometheus
    has systemd-analyze || echo systemd
    # Compose 1.29 imports distutils, which only setuptools has since Python 3.12.
    works docker compose version || works docker-compose version || echo docker-compose python3-setuptools
}

install_packages() {
    [ $# != 0 ] || return 0
    has apt-get || fail "Install these with your package manager, then try again: $*"
    sudo=
    if [ "$(id -u)" != 0 ]; then
        has sudo || fail "Run this as root, then try again: apt-get install --no-install-recommends $*"
        sudo=sudo
    fi
    say "installing $*"
    # One unreachable repository fails the update, though the others may have all that we need.
    $sudo apt-get update -qq || say "apt-get update failed; trying with the package lists at hand"
    # Without recommends, because Compose would bring a Docker engine. Without removals, because MariaDB would
    # replace a MySQL.
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends --no-remove \
        -o DPkg::Lock::Timeout=120 "$@" || fail "Could not install $*. Install them, then try again."
}

install_locked() {
    if ! venv_is_usable; then
        say "creating .venv"
        "$python" -m venv --clear .venv
    fi
    stamp=".venv/$1.installed"
    wanted=$(cat requirements.txt requirements-dev.txt pyproject.toml | cksum)
    [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ] || return 0
    say "installing $1 into .venv"
    rm -f .venv/*.installed
    pip=".venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps"
    if [ "$1" = requirements-dev.txt ]; then
        # This lock has uv, which installs the rest of it many times faster.
        $pip --constraint "$1" uv
        .venv/bin/uv pip install --quiet --python .venv --no-deps --requirement "$1" --editable .
    else
        $pip --requirement "$1" --editable .
    fi
    # The development lock holds the other one.
    echo "$wanted" | tee "$stamp" >.venv/requirements.txt.installed
}

purpose=${1:-}
case "$purpose" in
    demo) lock=requirements.txt ;;
    test | legacy | tools) lock=requirements-dev.txt ;;
    *) fail "usage: scripts/setup.sh demo|test|legacy|tools" ;;
esac

python=$(find_python)
# shellcheck disable=SC2046 # One word per package.
install_packages $(missing_packages)
# shellcheck disable=SC2046 # Its name is known only once PostgreSQL is there.
[ "$purpose" != test ] || install_packages $(missing_orafce)
install_locked "$lock"
