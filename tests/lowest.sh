#!/usr/bin/env bash
# Runs the main tests with the lowest versions that pyproject.toml allows. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch"
source "$scratch/bin/activate"
sed -n '/^dependencies/,/^\[project.scripts\]/p' pyproject.toml | grep -o '"[^"]*>=[^"]*"' | tr -d '"' | sed 's/>=/==/' >"$scratch/lowest.txt"
pip install --quiet -r "$scratch/lowest.txt" --editable . hypothesis pytest
pytest tests/test_{convert,datasets,downloads,export,layouts,lost_work,minari,ogbench,report,tracking,video}.py "$@"
