"""Maps in which every pixel has its own class."""
