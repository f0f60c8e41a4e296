"""Lowers a PyMC model to the factors of its joint density. Only this package knows PyTensor's Ops."""
