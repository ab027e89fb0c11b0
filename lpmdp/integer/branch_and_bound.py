"""Branch and bound for the best deterministic policy within limits.

A node is a set of allowed decisions. Its relaxation lets a policy randomise among them, which gives a bound, and names
a decision that the relaxed optimum takes only in part. One child bars that decision and the other takes it. So no
binary variable or big-M row is needed.
"""

import heapq
from itertools import count
from math import inf
from typing import NamedTuple, Protocol

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Mask
from lpmdp.integer.incumbent import Incumbent

_DIVING_SHARE = 0.25  # of the nodes: dives find incumbents, while the nodes of best bound lower the bound
_MOST_BYTES = 2**28  # for the open nodes. Beyond it the search goes depth first, which needs almost no memory
_NODE_BYTES = 300  # what Python takes for an open node, beside its decisions


class Node(NamedTuple):
    """The policies that take only ``allowed`` decisions. None exceeds ``bound``, and ``price`` is a warm start."""

    allowed: Mask
    bound: float
    price: float = 0.0


class Relaxation(Protocol):
    def solve(self, node: Node) -> tuple[Node, int] | None:
        """The node, tightened, and a decision at a free point to branch on. ``None`` if it needs no more search.

        Good policies that turn up are offered to the incumbent, and whatever is left out goes through its `prunes`.
        """


class BranchAndBound:
    """Best-first search with dives. It can be interrupted at any time, and `bound` is then still true."""

    def __init__(self, incumbent: Incumbent, bound: float):
        self._incumbent, self._root_bound = incumbent, bound
        self._open: list[tuple[float, int, bytes, float]] = []  # a heap, with the newest first among equal bounds
        root = Node(np.ones(len(incumbent.decisions.point), bool), bound)
        self._path = [root]  # the open nodes that come before the heap's. The last is being solved
        self._numbers = count()
        self._gap = inf

    @property
    def bound(self) -> float:
        """No deterministic policy does better."""
        unsolved = [node.bound for node in self._path] + [-entry[0] for entry in self._open[:1]]
        return max(self._incumbent.value, min(self._root_bound, max([self._incumbent.pruned, *unsolved])))

    def run(self, relaxation: Relaxation, price: float = 0.0) -> None:
        """Searches until the incumbent meets the bound, or no policy is left."""
        incumbent, path = self._incumbent, self._path
        path[0] = path[0]._replace(price=price)
        most_open = _MOST_BYTES // (_NODE_BYTES + len(path[0].allowed) // 8)
        nodes = dived = 0
        diving = True
        while path or self._open:
            monitor.check()
            if not path:
                path.append(self._pop())
                diving = incumbent.policy is None or dived <= _DIVING_SHARE * nodes
            branching = None if incumbent.prunes(path[-1].bound) else relaxation.solve(path[-1])
            nodes, dived = nodes + 1, dived + diving
            path.pop()
            if branching is not None:
                node, decision = branching
                without, taking = (node._replace(allowed=a) for a in incumbent.decisions.split(node.allowed, decision))
                full = len(self._open) >= most_open
                (path.append if full else self._push)(without)
                (path.append if full or diving else self._push)(taking)
            self.report()

    def report(self) -> None:
        """Records the distance from the incumbent to the bound, whenever it has fallen by a hundredth."""
        if (gap := self.bound - self._incumbent.value) < 0.99 * self._gap:
            self._gap = gap
            monitor.report(gap)

    def _push(self, node: Node) -> None:
        heapq.heappush(self._open, (-node.bound, -next(self._numbers), np.packbits(node.allowed).tobytes(), node.price))

    def _pop(self) -> Node:
        key, _, bits, price = heapq.heappop(self._open)
        allowed = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(self._incumbent.decisions.point))
        return Node(allowed.view(bool), -key, price)
