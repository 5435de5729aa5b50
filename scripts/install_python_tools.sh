#!/usr/bin/env bash
# Installs requirements/NAME.txt into .venv, or into another environment, unless it is there already.
set -euo pipefail
cd "$(dirname "$0")/.."

name=${1:?usage: install_python_tools.sh NAME [ENVIRONMENT]}
venv=${2:-.venv}
stamp=$venv/installed-$name
wanted=$(cat requirements/{demo,dist,lint,packages,python,test,triton}.txt | cksum)
if [ -x "$venv/bin/python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then exit 0; fi

echo "The Python packages of requirements/$name.txt will now be installed into $venv"
# The package's extension is built for the Python of .venv, so other environments share that one.
python=python3
if [ "$venv" != .venv ] && [ -x .venv/bin/python ]; then python=.venv/bin/python; fi
[ -x "$venv/bin/pip" ] || "$python" -m venv --clear "$venv"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "requirements/$name.txt"
echo "$wanted" >"$stamp"
