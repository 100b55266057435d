"""Heads that give an image any number of labels."""
