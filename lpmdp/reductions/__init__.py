"""Rewritings of a model, each beside its inverse."""
