"""The project's own measurements, for speed.py, results.py and learning.py."""
