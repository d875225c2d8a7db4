"""`install()`, the launcher, its hook for child interpreters, and `--check`."""
