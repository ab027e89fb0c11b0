"""Results as tables and as plain data."""
