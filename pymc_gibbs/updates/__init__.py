"""The updates. Each builder matches a pattern in the factors, or raises `NotApplicableError` with the reason."""
