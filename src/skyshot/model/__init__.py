"""An extractor, a fitted head and its classes: fitting, predicting, evaluating and the model file."""
