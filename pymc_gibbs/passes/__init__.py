"""Rewrites of a factor graph that preserve its posterior."""
