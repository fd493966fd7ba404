#!/usr/bin/env bash
# Runs the main tests with the lowest versions that pyproject.toml allows. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv --system-site-packages "$scratch" # so that a PyTorch that is there already, as from conda, is used
source "$scratch/bin/activate"
sed -n '/^dependencies/,/^\[project.scripts\]/p' pyproject.toml | grep -o '"[^"]*=[0-9][^"]*"' | sed 's/"//g; s/>=/==/' >"$scratch/lowest.txt"
pip install --quiet -r "$scratch/lowest.txt" --editable . hypothesis pytest
tests=(tests/test_{algorithms,alone,convert,convert_files,convert_episodes,datasets,downloads,evaluation,export,layouts,lost_work,minari,ogbench,physics,report,resume,tracking,video}.py)
pytest "${tests[@]}" -k "not qlearning_dataset and not d4rl_package and not precision and not raw_observations" "$@" # those need d4rl, or PyTorch 2.11
