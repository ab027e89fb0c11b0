"""Constrained MDPs: Dantzig-Wolfe decomposition, and the steps that turn its solution into an optimal policy."""
