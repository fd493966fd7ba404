"""--evaluate and --capture-video."""
