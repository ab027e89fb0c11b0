"""The best deterministic policy within limits."""
