"""The ways in: the command line, and `register()` for nox."""
