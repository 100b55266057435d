"""The frozen networks: their weights, their image and text towers, and how they are run."""
