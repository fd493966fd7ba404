#!/usr/bin/env bash
# Runs the main tests with the lowest versions that pyproject.toml allows. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch"
source "$scratch/bin/activate"
sed -n '/^dependencies/,/^\[project.scripts\]/p' pyproject.toml | grep -o '"[^"]*=[0-9][^"]*"' | sed 's/"//g; s/>=/==/' >"$scratch/lowest.txt"
pip install --quiet -r "$scratch/lowest.txt" --editable . hypothesis pytest
tests=(tests/test_{convert,datasets,downloads,evaluation,export,layouts,lost_work,minari,ogbench,physics,report,tracking,video}.py)
pytest "${tests[@]}" -k "not qlearning_dataset and not d4rl_package" "$@" # those two need the d4rl package
