"""Datasets from a policy's episodes, or from a run's replay buffer."""
