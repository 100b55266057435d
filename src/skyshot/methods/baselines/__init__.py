"""The methods that the two papers, and the default, are compared with."""
