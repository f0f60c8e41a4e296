"""Translates expressions, assignments and loops into the kernel calls of a tape."""
