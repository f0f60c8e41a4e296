"""The factor graph of a model, and the bijectors of its constrained variables."""
