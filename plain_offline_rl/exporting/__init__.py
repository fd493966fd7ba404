"""A trained policy as a file for other programs."""
