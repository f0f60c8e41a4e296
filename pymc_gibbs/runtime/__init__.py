"""Compiles a schedule to a tape, checks it against PyMC, runs its chains and builds the trace."""
