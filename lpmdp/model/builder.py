"""A draft from variables and a step function on arrays, which is called on one batch of pairs at a time."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from lpmdp.arrays import Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.model.assembly import listed_draft, merged, settled_draft
from lpmdp.model.by_state import state_mask
from lpmdp.model.draft import Draft
from lpmdp.model.metrics import ByPeriod, OnPositions, argument_count
from lpmdp.model.names import quoted
from lpmdp.model.row_store import LEAST_SHARING, DistinctRowStore, RowStore, sample_of, sharing
from lpmdp.model.search import already_over
from lpmdp.model.spaces import BATCH, PAIR_BYTES, Space
from lpmdp.model.stepping import Batch, as_distributions, require_pairs_apart, take_step

FEW_PAIRS = 1024  # so many are tried first, and a model with no more is a plain list of outcomes
_BATCH_OUTCOMES = 1 << 21  # a batch with more would take as much memory as a large model
_LEAST_BATCH = 256  # pairs: with fewer, the time goes to NumPy's overhead
_ENTRY_BYTES = 12  # a probability and a next state


def draft_from_variables(step: Any, space: Space, terminal: Mask, normalize: bool, given: Collection[str]) -> Draft:
    """Calls ``step`` for the allowed pairs of the states that are not terminal. ``given`` are the other metrics."""
    if not callable(step):
        raise ModelError(f"`step` must be a function of the state and the action, not {quoted(step)}.")
    pairs, n_states = space.pairs(terminal), len(terminal)
    if not len(pairs):
        return already_over(pairs.states, pairs.actions)

    def outcomes(chosen: Ints, tested: bool = False) -> Batch:
        state, action = pairs.state[chosen], pairs.action[chosen]
        batch = take_step(step, space, state, action)
        for name in (name for name in given if name in batch.metrics and not space.has_rates):
            raise ModelError(
                f"step() pays {name!r}, and `metrics` gives it too, which would replace that. Add the two up in "
                "step(), or give one another name."
            )
        if tested:
            require_pairs_apart(step, space, state, action, batch)
        return batch if space.has_rates else as_distributions(batch, space, state, action, normalize)

    sample = outcomes(sample_of(len(pairs), FEW_PAIRS), tested=True)
    count, size = sample.probability.shape
    if size == len(pairs):
        return listed_draft(pairs, [sample])
    rows = merged(sample, n_states)
    entries = rows.nnz * len(pairs) // size
    space.require_memory(entries, "transitions", PAIR_BYTES * len(pairs) + _ENTRY_BYTES * entries)
    size = min(max(_BATCH_OUTCOMES // count, _LEAST_BATCH), BATCH)
    with closing(space.batches(len(pairs), size, "pairs")) as parts:
        if space.has_rates:
            return listed_draft(pairs, map(outcomes, parts))
        shares = sharing(DistinctRowStore(n_states).add(rows), len(pairs)) >= LEAST_SHARING
        store = DistinctRowStore(n_states) if shares else RowStore(n_states, entries + entries // 8)
        return settled_draft(pairs, terminal, map(outcomes, parts), store)


def on_states(space: Space, labels: Mapping[str, Any], terminal: Any) -> tuple[dict[str, Mask], Mask]:
    """The labels and the terminal states as masks."""

    def mask(chosen: Any, known: Mapping[str, Mask], what: str) -> Mask:
        if callable(chosen):
            return space.mask(chosen, what)
        return state_mask(space.state_names, chosen, known, what)

    masks = {name: mask(chosen, {}, f"label {name!r}") for name, chosen in labels.items()}
    return masks, mask([] if terminal is None else terminal, masks, "`terminal`")


def in_each_period(spaces: Sequence[Space], name: str, metric: Any) -> Any:
    """`on_positions`, with each period's own space."""
    given = metric.periods if isinstance(metric, ByPeriod) else [metric] * len(spaces)
    own = [on_positions(space, name, part) for space, part in zip(spaces, given)]
    return ByPeriod((*own, *given[len(own) :]))  # any that are left over are reported later


def on_positions(space: Space, name: str, metric: Any) -> Any:
    """The metric in a form in which its functions are called on arrays."""
    if isinstance(metric, ByPeriod):
        return ByPeriod(tuple(on_positions(space, name, period) for period in metric.periods))
    if not callable(metric):
        return metric
    what = f"metric {name!r}"
    return OnPositions(partial(space.evaluate, metric, what), argument_count(metric, what))
