"""Scenes become georeferenced maps."""
