"""The page on which a user labels a scene or a folder of chips, and watches the model follow."""
