"""Labelled chips: folders, tables, split files and class names."""
