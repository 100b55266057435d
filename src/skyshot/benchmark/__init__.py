"""The papers' protocols, run the same way for every method."""
