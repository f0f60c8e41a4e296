"""The update of a Gaussian block under any smooth likelihood, preconditioned by a Gaussian surrogate."""
