"""Finding scripts, and planning and starting their runs."""
