"""The head of pixel models: kernel ridge regression, linear in the tokens and Gaussian in the filters."""
