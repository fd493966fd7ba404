"""The tasks and dataset layouts that a script does not handle by itself."""
