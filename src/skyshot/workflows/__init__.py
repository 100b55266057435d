"""Whole jobs, as the command line and `Classifier` both call them."""
