"""Decides which updates a model gets.

`rules` propose candidate updates from a read-only `context`, `selection` chooses and orders them, and `schedule` is
the entry point, which applies the rewrite passes first.
"""
