"""Optimising within limits: Dantzig-Wolfe decomposition and what finishes it."""
