"""Exact draws of discrete variables."""
