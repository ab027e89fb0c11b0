"""Turns what a method proposes into a `Proof`. Nothing here is trusted: `lpmdp.verify` checks all of it."""
