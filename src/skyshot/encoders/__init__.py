"""Chips become image features, and prompts text features."""
