#!/usr/bin/env bash
# Installs the last commit as a wheel and from a git URL, each in a clean environment outside the
# checkout, and runs the demo there.
set -euo pipefail
checkout="$(cd "$(dirname "$0")/.." && pwd)"
python="${PYTHON:-python3}"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export AUTOEVAL_CACHE="$work/cache" PIP_DISABLE_PIP_VERSION_CHECK=1

install() { "$1/bin/pip" install --quiet --constraint "$checkout/constraints.txt" "$2"; }
packages() { "$1/bin/python" -c "import sysconfig; print(sysconfig.get_path('purelib'))"; }

# needs ENVIRONMENT LIBRARY OPTION...: rank with those options must say how to install the library.
needs() {
    local votes status=0
    votes="$(packages "$1")/pipelines/example_arena/votes.parquet"
    "$1/bin/autoeval" rank "$votes" --judge length "${@:3}" 2> refusal || status=$?
    cat refusal
    [ "$status" = 2 ] && grep -qF "pip install '$2>=" refusal
}

try() {
    echo "== $1"
    "$1/bin/pip" check
    "$1/bin/autoeval" demo --out "$1-demo"
    [ -s "$1-demo/report.html" ]
    "$1/bin/python" -c "
for package in ('autoeval', 'data_schemas', 'pipelines', 'rm_training'):
    exec(f'from {package} import *')"
    needs "$1" vllm --target vllm:model
    needs "$1" diffusers --target diffusers:model
    needs "$1" "ray[data]" --target "file:$work/answers.csv" --workers 2
}

printf 'prompt,response\nHello,Hi\n' > answers.csv
git clone --quiet "$checkout" source
"$python" -m venv from-wheel
from-wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
rm -rf source
install from-wheel dist/autoeval-*.whl
try from-wheel

# The second environment gets links to the first one's libraries, which take minutes to install.
from-wheel/bin/pip uninstall --quiet --yes autoeval
"$python" -m venv from-git
libraries="$(packages from-git)"
rm -rf "$libraries"
cp -Rl "$(packages from-wheel)" "$libraries"
install from-git "git+file://$checkout"
try from-git
echo "Both installs work."
