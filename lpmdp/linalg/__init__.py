"""Solvers for one policy's linear system, and the choice among them."""
