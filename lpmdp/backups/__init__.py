"""Backups: what a state makes of the values of its successors. `protocol` says what a new one has to provide."""
