"""Tells how unlike every class an image is, for any head."""
