"""Dynamic programming: the loops that run on an engine."""
