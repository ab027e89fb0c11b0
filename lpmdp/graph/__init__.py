"""Reachability, components and orders: what the pattern of the transitions decides."""
