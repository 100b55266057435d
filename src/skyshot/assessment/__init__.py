"""The accuracy of a map and the true areas of its classes, from a reference sample."""
