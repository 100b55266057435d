"""A fitted method with its classes: fitting, predicting, evaluating and the model file."""
