"""Splits the body of a DRN file into integers and short texts.

The same few probabilities, rewards and names recur on most lines. So the kernel converts none of them: it numbers
them, and Python reads each different one once, exactly.
"""

import numpy as np

from lpmdp.arrays import Ints
from lpmdp.backends.jit import kernel

PROBABILITY, REWARDS, ACTION, LABELS = range(4)  # the kinds of text
FINE, MALFORMED, OUT_OF_ORDER, NO_SUCH_STATE, MISPLACED = range(5)
SLOTS = 4096  # texts remembered of each kind; one that was forgotten is just numbered again


@kernel
def scan_drn(
    text: bytes, n_states: int, seen: Ints, states: Ints, choices: Ints, moves: Ints, pool: Ints, origins: Ints
) -> tuple[int, int, int, int, Ints, Ints]:
    """Reads whole lines, the last of which ends in a line feed.

    Parameters
    ----------
    seen
        The numbers of lines, states, choices and moves before this text, and whether a choice is open. It is updated.
    states, choices, moves
        Filled with rows ``(line, first choice, rewards, labels)``, ``(line, first move, rewards, action)`` and
        ``(target, probability)``. Texts are given by number.
    pool, origins
        Filled, for each kind, with its texts, one to a line, and with the line where each was met.

    Returns
    -------
    What stopped the scan; the rows filled in the three tables; and the bytes and texts of each kind in the pool.
    """
    used, count = np.zeros(4, np.int64), np.zeros(4, np.int64)
    memory = np.full((4, SLOTS, 3), -1, np.int32)  # where a text begins, its length, its number
    line, open_choice = seen[0], seen[4]
    n_state = n_choice = n_move = position = 0
    fault = FINE
    while position < len(text):
        line += 1
        while text[position] == 32 or text[position] == 9:
            position += 1
        at = end = position
        while text[end] != 10 and not (text[end] == 47 and text[end + 1] == 47):  # up to a // comment
            end += 1
        position = end
        while text[position] != 10:
            position += 1
        position += 1
        while end > at and text[end - 1] <= 32:
            end -= 1
        if end == at:
            continue

        kind = PROBABILITY
        if end - at > 6 and text[at] == 115 and text[at + 5] <= 32:
            if text[at + 1] == 116 and text[at + 2] == 97 and text[at + 3] == 116 and text[at + 4] == 101:  # state
                kind, at = LABELS, at + 6
        elif end - at >= 6 and text[at] == 97 and text[at + 1] == 99 and text[at + 2] == 116:  # noqa: SIM102
            if text[at + 3] == 105 and text[at + 4] == 111 and text[at + 5] == 110 and text[at + 6] <= 32:  # action
                kind, at = ACTION, at + 6
        while at < end and text[at] <= 32:
            at += 1
        number = 0
        if kind != ACTION:
            digits = at
            while 48 <= text[at] <= 57 and at - digits < 18:
                number = number * 10 + (text[at] - 48)
                at += 1
            if at == digits or (kind == LABELS and text[at] > 32 and at < end and text[at] != 91):
                fault = MALFORMED
                break
            while at < end and text[at] <= 32:
                at += 1

        left = right = at  # of the rewards in brackets, which come before a state's labels and after an action's name
        if kind == PROBABILITY:
            if text[at] != 58 or at + 1 >= end:
                fault = MALFORMED
            elif not open_choice:
                fault = MISPLACED
            elif number >= n_states:
                fault = NO_SUCH_STATE
            at += 1
        else:
            if kind == ACTION:
                while left < end and text[left] != 91:
                    left += 1
            right = left
            if left < end and text[left] == 91:
                depth, right = 1, left + 1  # a reward may be an interval, in brackets of its own
                while depth and right <= end:
                    depth += int(text[right] == 91) - int(text[right] == 93)
                    right += 1
            if right > end or (kind == ACTION and right < end):
                fault = MALFORMED
            elif kind == ACTION:
                fault = FINE if seen[1] + n_state else MISPLACED
                end = left
            else:
                fault = NO_SUCH_STATE if number >= n_states else OUT_OF_ORDER if number != seen[1] + n_state else FINE
                at = right
            open_choice = kind == ACTION
        if fault:
            break

        own = rewards = 0
        for turn in range(1 if kind == PROBABILITY else 2):
            group, first, last = (kind, at, end) if turn == 0 else (REWARDS, left, right)
            code = 0
            for i in range(first, last):
                code = (code * 31 + text[i]) & 0xFFFFFF
            slot = (code ^ (code >> 12)) & (SLOTS - 1)
            same = memory[group, slot, 1] == last - first
            if same:
                shift = int(memory[group, slot, 0]) - first
                for i in range(first, last):
                    same &= text[i] == text[i + shift]
            if not same:
                memory[group, slot, 0], memory[group, slot, 1], memory[group, slot, 2] = (
                    first,
                    last - first,
                    count[group],
                )
                origins[group, count[group]] = line
                count[group] += 1
                shift = int(used[group]) - first
                for i in range(first, last):
                    pool[group, i + shift] = text[i]
                pool[group, last + shift] = 10
                used[group] = last + shift + 1
            if turn == 0:
                own = memory[group, slot, 2]
            else:
                rewards = memory[group, slot, 2]

        if kind == PROBABILITY:
            moves[n_move, 0], moves[n_move, 1] = number, own
            n_move += 1
        elif kind == ACTION:
            choices[n_choice, 0], choices[n_choice, 1] = line, seen[3] + n_move
            choices[n_choice, 2], choices[n_choice, 3] = rewards, own
            n_choice += 1
        else:
            states[n_state, 0], states[n_state, 1] = line, seen[2] + n_choice
            states[n_state, 2], states[n_state, 3] = rewards, own
            n_state += 1
    seen[0], seen[4] = line, open_choice
    seen[1] += n_state
    seen[2] += n_choice
    seen[3] += n_move
    return fault, n_state, n_choice, n_move, used, count
