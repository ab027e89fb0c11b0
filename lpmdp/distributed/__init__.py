"""Solves one model on several machines, each of which holds a block of its states. Start it with ``mpiexec``.

Every rank runs the same script and calls these functions in the same order. Once this package is imported, an
exception that one rank does not catch ends them all.
"""

from lpmdp.distributed.blocks import Block
from lpmdp.distributed.files import read, write_block
from lpmdp.distributed.model import Model, build
from lpmdp.distributed.result import Part, Solution
from lpmdp.distributed.solving import solve
from lpmdp.distributed.world import end_all_on_exception

__all__ = ["Block", "Model", "Part", "Solution", "build", "read", "solve", "write_block"]

end_all_on_exception()
