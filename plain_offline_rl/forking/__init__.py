"""Making a fork, and keeping it up to date."""
