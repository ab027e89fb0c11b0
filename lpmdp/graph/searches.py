"""Breadth-first searches, attractors and Tarjan's components, each in time linear in the model's transitions.

Forward ones take each state's pairs (``offsets``) and each pair's successors (``ends``, ``targets``). Backward ones
take each pair's state (``pair_state``) and the pairs that enter each state (``ends``, ``sources``). A ``queue`` or
``stack`` is scratch space.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.backends.jit import lean_kernel, prefetch

_PREFETCHED = 8  # successors of a state: about as many loads as a core keeps in flight


@lean_kernel
def forward(offsets: Ints, ends: Ints, targets: Ints, allowed: Mask, roots: Ints, seen: Mask, queue: Ints) -> int:
    """Marks what each root reaches and queues it, breadth first. Returns the number of states that it found."""
    head = tail = 0
    for root in roots:
        if not seen[root]:
            seen[root], queue[tail] = True, root
            tail += 1
        while head < tail:
            state = queue[head]
            head += 1
            for pair in range(offsets[state], offsets[state + 1]):
                if allowed[pair]:
                    for k in range(ends[pair], ends[pair + 1]):
                        if not seen[targets[k]]:
                            seen[targets[k]], queue[tail] = True, targets[k]
                            tail += 1
    return tail


@lean_kernel
def clusters(offsets: Ints, ends: Ints, targets: Ints, order: Ints, cluster: Ints, queue: Ints) -> None:
    """Grows clusters of up to ``len(queue)`` states, breadth first. One that stays small joins a neighbour."""
    count, size = 0, len(queue)
    for root in order:
        if cluster[root] >= 0:
            continue
        cluster[root], queue[0] = count, root
        head, tail, neighbour = 0, 1, -1
        while head < tail < size:
            for k in range(ends[offsets[queue[head]]], ends[offsets[queue[head] + 1]]):
                if cluster[targets[k]] < 0 and tail < size:
                    cluster[targets[k]], queue[tail] = count, targets[k]
                    tail += 1
                elif 0 <= cluster[targets[k]] < count and neighbour < 0:
                    neighbour = cluster[targets[k]]
            head += 1
        if 3 * tail < size and neighbour >= 0:
            for k in range(tail):
                cluster[queue[k]] = neighbour
        else:
            count += 1


@lean_kernel
def backward(pair_state: Ints, ends: Ints, sources: Ints, allowed: Mask, distance: Ints, queue: Ints) -> None:
    """Backward breadth-first search: extends ``distance`` from the states where it is 0 to all that lead to them."""
    head = tail = 0
    for state in range(len(distance)):
        if distance[state] == 0:
            queue[tail] = state
            tail += 1
    while head < tail:
        state = queue[head]
        head += 1
        for k in range(ends[state], ends[state + 1]):
            pair = sources[k]
            if allowed[pair] and distance[pair_state[pair]] < 0:
                distance[pair_state[pair]], queue[tail] = distance[state] + 1, pair_state[pair]
                tail += 1


@lean_kernel
def prune(pair_state: Ints, ends: Ints, sources: Ints, allowed: Mask, remaining: Ints, stack: Ints) -> None:
    """Repeatedly disallows the pairs that may enter a state with no allowed pair.

    ``remaining`` is the number of allowed pairs of each state.
    """
    top = 0
    for state in range(len(remaining)):
        if remaining[state] == 0:
            stack[top] = state
            top += 1
    while top:
        top -= 1
        state = stack[top]
        for k in range(ends[state], ends[state + 1]):
            pair = sources[k]
            if allowed[pair]:
                allowed[pair] = False
                remaining[pair_state[pair]] -= 1
                if remaining[pair_state[pair]] == 0:
                    stack[top] = pair_state[pair]
                    top += 1


@lean_kernel
def settle(
    pair_state: Ints,
    ends: Ints,
    sources: Ints,
    group: Ints,
    members: Ints,
    firsts: Ints,
    exits: Mask,
    remaining: Ints,
    rank: Ints,
    queue: Ints,
) -> None:
    """Ranks each group of states once all of its ``exits`` may lead to a group that has been ranked.

    Group ``g`` has the states ``members[firsts[g]:firsts[g + 1]]``, and ``remaining[g]`` exits that may not yet.
    """
    head = tail = 0
    for number in range(len(remaining)):
        if remaining[number] == 0 and firsts[number] < firsts[number + 1]:
            queue[tail] = number
            tail += 1
    while head < tail:
        for state in members[firsts[queue[head]] : firsts[queue[head] + 1]]:
            rank[state] = head
            for k in range(ends[state], ends[state + 1]):
                if exits[sources[k]]:
                    exits[sources[k]], number = False, group[pair_state[sources[k]]]
                    remaining[number] -= 1
                    if remaining[number] == 0:
                        queue[tail] = number
                        tail += 1
        head += 1


@lean_kernel
def closest_pairs(
    offsets: Ints, ends: Ints, targets: Ints, data: Floats, allowed: Mask, distance: Ints, far: int, choice: Ints
) -> None:
    """Chooses, among the pairs that may lower the distance, the one with the least expected distance.

    A state that cannot reach a target counts as being at distance ``far``.
    """
    for state in range(len(choice)):
        least = np.inf
        for pair in range(offsets[state], offsets[state + 1]):
            if allowed[pair]:
                closer, rise = False, 0.0
                for k in range(ends[pair], ends[pair + 1]):
                    there = distance[targets[k]] if distance[targets[k]] >= 0 else far
                    closer |= there < distance[state]
                    rise += data[k] * (there - distance[state])
                if closer and rise < least:
                    least, choice[state] = rise, pair


@lean_kernel
def components(firsts: Ints, targets: Ints, usable: Mask, roots: Ints, found: Ints, result: Ints, stacks: Ints) -> int:
    """Tarjan's strongly connected components of what the roots reach. Returns their number.

    State ``s`` has the entries ``firsts[s]:firsts[s + 1]``, and all are usable if that mask is empty. ``found`` starts
    as zeros, has a state's time of discovery while its component ``c`` is open, and ends as ``len(found) + 1 + c``.
    The result is ``order`` and ``cuts``, as in `Components`.
    """
    n, order, cuts = len(found), result[0], result[1]
    # The states on the path, each with its next entry and its low-link, and the finished ones of open components.
    path, entries, lows, waiting = stacks[0], stacks[1], stacks[2], stacks[3]
    clock = count = top = done = cuts[0] = 0
    for root in roots:
        if found[root]:
            continue
        clock += 1
        found[root] = low = clock
        depth, state, k = 0, root, firsts[root]
        while True:
            end = firsts[state + 1]
            while k < end:
                if not len(usable) or usable[k]:
                    if not found[targets[k]]:
                        break
                    low = min(low, found[targets[k]])
                k += 1
            if k < end:
                path[depth], entries[depth], lows[depth] = state, k + 1, low
                depth, clock, state = depth + 1, clock + 1, targets[k]
                found[state], low, k = clock, clock, firsts[state]
                for entry in range(k, min(firsts[state + 1], k + _PREFETCHED)):
                    prefetch(firsts, targets[entry])
                    prefetch(found, targets[entry])
                continue
            waiting[top] = state
            top += 1
            if low == found[state]:
                first = top - 1
                while first and found[waiting[first - 1]] > low:
                    first -= 1
                for place in range(first, top):
                    order[done], found[waiting[place]] = waiting[place], n + 1 + count
                    done += 1
                top, count = first, count + 1
                cuts[count] = done
            if depth == 0:
                break
            depth -= 1
            state, k, low = path[depth], entries[depth], min(low, lows[depth])
    return count


@lean_kernel
def confine(offsets: Ints, ends: Ints, targets: Ints, order: Ints, component: Ints, allowed: Mask) -> bool:
    """Disallows the pairs of these states that may leave their component, and says whether there were any.

    A state that is left with no pair gets the component -1, so in postorder one pass empties most of a component.
    """
    changed = False
    for state in order:
        stays = False
        for pair in range(offsets[state], offsets[state + 1]):
            if allowed[pair]:
                for k in range(ends[pair], ends[pair + 1]):
                    if component[targets[k]] != component[state]:
                        allowed[pair], changed = False, True
                        break
                stays |= allowed[pair]
        if not stays:
            component[state] = -1
    return changed
