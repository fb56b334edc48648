"""Inspection of users' code: hashing, plugin imports, I/O tracing and state snapshots."""
