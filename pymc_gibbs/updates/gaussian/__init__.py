"""Joint draws of variables that are Gaussian given the others and any auxiliary variables."""
