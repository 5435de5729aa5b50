#!/usr/bin/env bash
# Installs requirements/NAME.txt into .venv, unless it is there already.
set -euo pipefail
cd "$(dirname "$0")/.."

name=${1:?usage: install_python_tools.sh demo|test|lint}
stamp=.venv/installed-$name
wanted=$(cat requirements/{demo,lint,python,test}.txt | cksum)
if [ -x .venv/bin/python ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then exit 0; fi

echo "The Python packages of requirements/$name.txt will now be installed into .venv"
[ -x .venv/bin/pip ] || python3 -m venv --clear .venv
.venv/bin/python -m pip install --quiet --disable-pip-version-check -r "requirements/$name.txt"
echo "$wanted" >"$stamp"
