"""Errors, progress and safe files: what every layer needs."""
