"""Ranks chips, or the places of a scene, by phrases and examples."""
