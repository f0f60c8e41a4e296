"""Updates of inclusion indicators and local scales, with their coefficients integrated out."""
