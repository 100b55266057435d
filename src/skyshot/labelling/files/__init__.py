"""The label files that the page edits. An edit changes its own rows, and leaves all else as it is."""
