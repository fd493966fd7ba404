"""How tools/sync.py reads, compares and merges the named sections of a script."""
