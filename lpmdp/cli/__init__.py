"""The ``lpmdp`` command. NumPy loads only once a command runs, so that ``--help`` is instant."""

from lpmdp.cli.commands import main

__all__ = ["main"]
