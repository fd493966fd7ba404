"""Policies that benchmark/collect.py can roll out besides checkpoints."""
