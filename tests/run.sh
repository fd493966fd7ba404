#!/usr/bin/env bash
# Installs what the checks need into .venv, then runs them all. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
python3 -m venv .venv
source .venv/bin/activate
pip install --quiet -r tests/requirements.txt
pip install --quiet --no-deps d4rl==1.1 # the tests' oracle; its own dependencies include mujoco_py
ruff check .
ruff format --check .
mypy
plain-offline-rl sync --check
pytest --numprocesses auto --maxprocesses 4 "$@"
