"""Rewritings of a model, each with its index maps and beside its inverse."""
