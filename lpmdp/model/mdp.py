"""The model: states, actions, transitions and metrics, with no criterion."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from types import MappingProxyType
from typing import Any, NoReturn, Self, Unpack, cast

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, Sparse, frozen, read_only
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import by_state
from lpmdp.model.builder import draft_from_variables, in_each_period, on_positions, on_states
from lpmdp.model.communicator import SINGLE_PROCESS
from lpmdp.model.draft import Draft, Structure, checked_normalize, settle
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.environment import draft_from_gymnasium
from lpmdp.model.jump_chain import by_kind, jump_chain, no_periods, per_decision
from lpmdp.model.layouts import draft_from_arrays, draft_from_pairs
from lpmdp.model.logs import draft_from_log
from lpmdp.model.metrics import ByPeriod, Metric, MetricReader
from lpmdp.model.names import Names, Pairs, unknown
from lpmdp.model.nonstationary import first_periods, joined, of_period, staged
from lpmdp.model.options import Options, by_name, checked_discount, require_options, with_rewards
from lpmdp.model.outcomes import Outcomes
from lpmdp.model.periods import PeriodDynamics, only_by_period, require_period, row_of
from lpmdp.model.rates import TIME, ContinuousTime
from lpmdp.model.renaming import Columns
from lpmdp.model.replacing import with_transitions
from lpmdp.model.search import MAX_STATES, MAX_TRANSITIONS, Budget, draft_from_function
from lpmdp.model.spaces import Space
from lpmdp.model.table import draft_from_table
from lpmdp.model.uncertainty import Intervals, bounds_of
from lpmdp.pickling import ReadOnlyMapping


class MDP:
    """An immutable Markov decision process. Build one with a ``from_`` method, or with `lpmdp.read`.

    Every constructor also takes these.

    Parameters
    ----------
    metrics
        Named rewards and costs. Each is one number, an array by state, by state and action or by transition, a
        mapping from states or from ``(state, action)``, a table with a column ``state`` or the path of one, a
        function, or `by_period` of these. A function takes ``(state)``, ``(state, action)``,
        ``(state, action, next_state)`` or ``(state, action, next_state, reward)``.
    labels
        Named sets of states: lists, sets, boolean masks or predicates. A string or a tuple is one state.
    start
        A state, a ``{state: probability}`` mapping, or a list of probabilities. By default it is uniform over the
        states that are not terminal.
    terminal
        The states where the episode ends, given like a label or by a label's name. Their labels, and metrics given
        by state, count once on arrival. Nothing else is earned there.
    discount
        A discount to keep with the model, as some file formats do. A question still names its own criterion.
    normalize
        Whether to divide each row of transitions, and the start, by its sum: for counts, or rounded probabilities.
        ``True`` refuses a matrix that looks transposed, since its columns sum to 1; ``"rows"`` takes that too.
    rates
        Whether time is continuous, and rates stand in place of probabilities. What an outcome pays is then a lump
        sum, while labels, and metrics by state or by pair, accrue per unit of time. ``"time"`` is a metric.

    Attributes
    ----------
    states, actions, pairs
        The names, as read-only sequences. Pairs are ``(state, action)``, sorted by state and then by action.
    endings
        Like ``transitions``, for those that end the episode in a state that is not terminal; usually ``None``.
    periods
        How many periods have transitions of their own, or ``None`` if they are the same in all. Such a model has
        ``transitions``, ``endings`` and ``outcomes`` only in ``at(period)``.
    continuous_time
        With rates, each pair's total rate, lump sums and accruals; or else ``None``. ``transitions`` are then those
        of the next event, and ``metrics`` what adds up until it.
    counts, support
        For a model from counts, how often each transition was seen, and which can happen at all if that was given.
        Both are shaped like ``transitions``, and cover the ``endings`` too; or else ``None``.
    uncertainty
        The model's own `Intervals`, which questions use unless they give another set; or ``None``.
    metrics
        The expected value of each metric for each pair: ``(n_pairs,)``, or ``(periods, n_pairs)``.
    labels, terminal
        Boolean masks over the states.
    start, has_start
        The first state's distribution, and whether it was given.
    """

    states: Names
    actions: Names
    pairs: Pairs
    pair_state: Ints
    pair_action: Ints
    n_states: int
    n_actions: int
    n_pairs: int
    dynamics: Dynamics
    endings: Sparse | None
    terminal: Mask
    metrics: Mapping[str, Floats]
    labels: Mapping[str, Mask]
    start: Floats
    has_start: bool
    discount: float | None
    periods: int | None = None
    continuous_time: ContinuousTime | None = None
    counts: Sparse | None = None
    support: Sparse | None = None
    uncertainty: Intervals | None = None
    _structure: Structure

    def __init__(self, draft: Draft, **options: Unpack[Options]):
        if not isinstance(draft, Draft):
            raise ModelError("Build a model with MDP.from_arrays, from_pairs, from_table, from_function or lpmdp.read.")
        require_options(options)
        states = draft.pairs.states
        labels = _masks(states, {**draft.labels, **by_name(options.get("labels"), "labels")})
        terminal = np.zeros(len(states), bool) if draft.terminal is None else draft.terminal.copy()
        if options.get("terminal") is not None:
            terminal |= by_state.state_mask(states, options["terminal"], labels, "`terminal`")
        normalize = checked_normalize(options.get("normalize"))
        if options.get("rates") and not (draft.counts is None and draft.bounds is None):
            raise UnsupportedError(
                "Counts and intervals describe probabilities, not rates. Leave out rates=True. If a metric holds the "
                "duration of each step, Average(per=...) takes it."
            )
        if draft.has_rates or (options.get("rates") and draft.total_rates is None):
            draft = jump_chain(draft, terminal)
        structure = settle(draft, terminal, normalize if draft.total_rates is None else False)
        given = by_name(options.get("metrics"), "metrics")
        reward = draft.metrics.get("reward", given.get("reward"))
        rows = draft.pairs if draft.by_row else None
        reader = MetricReader(structure, rows, draft.row_labels, draft.action_axis, reward)
        if structure.continuous_time is None:
            metrics = reader.read_all({**draft.metrics, **given})
        else:  # a name may have both lump sums and an accrual
            lumps, accruals = by_kind(reader.read_all(given))
            own_lumps, own_accruals = reader.read_all(draft.metrics), reader.read_all(draft.accruals)
            structure, metrics = per_decision(structure, own_lumps | lumps, own_accruals | accruals)
        start = draft.start if options.get("start") is None else options["start"]
        start = None if start is None else by_state.start_vector(states, start, bool(normalize))
        discount = draft.discount if options.get("discount") is None else options["discount"]
        self.__setstate__((*_with_metrics(structure, reader, metrics), labels, start, checked_discount(discount)))

    @classmethod
    def from_arrays(
        cls,
        transitions: Any,
        rewards: Any = None,
        *,
        action_axis: int | None = None,
        available: Any = None,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """A model from a three-dimensional array, or from one (sparse) matrix for each action.

        Parameters
        ----------
        transitions
            A state's axis comes before the next state's. The shape shows which axis is the action. Matrices come
            in a list, or as ``{action: matrix}``. DataFrames are matched by their labels, which name the states.
            `by_period` of any of these gives each period its own.
        rewards
            The metric ``"reward"``: shape ``(S,)``, ``(S, A)`` or that of the transitions. ``-inf`` removes an action.
        action_axis
            Needed when there are as many actions as states: 1 for ``P[s, a, s']``, 0 for ``P[a, s, s']``, and 2 for
            ``P[s, s', a]``, as in MATLAB and R.
        available
            ``(S, A)``, false where a state lacks an action.

        Examples
        --------
        >>> stay, swap = np.eye(2), np.eye(2)[::-1]
        >>> MDP.from_arrays([stay, swap], [[0, 1], [2, -np.inf]], states=["a", "b"], actions=["stay", "swap"]).pairs
        [('a', 'stay'), ('a', 'swap'), ('b', 'stay')]
        """
        options["metrics"] = with_rewards(options.get("metrics"), rewards)

        def draft(given: Any, rewards: Any, states: Any, actions: Any) -> Draft:
            return draft_from_arrays(given, rewards, action_axis, available, states, actions)

        return cls._from_drafts(transitions, draft, states, actions, options)

    @classmethod
    def from_pairs(
        cls,
        transitions: Any,
        state_index: Any,
        action_index: Any,
        rewards: Any = None,
        *,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """A model from a (sparse) matrix with one row for each state-action pair, in any order.

        Row ``i`` is action number ``action_index[i]`` in state number ``state_index[i]``. Rewards and metrics have
        one entry for each row, and a reward of ``-inf`` removes its pair. `by_period` gives each period a matrix.

        Examples
        --------
        >>> MDP.from_pairs([[0, 1], [1, 0], [0.5, 0.5]], [1, 0, 0], [0, 0, 1], [5, 6, 7]).metrics["reward"]
        array([6., 7., 5.])
        """
        options["metrics"] = with_rewards(options.get("metrics"), rewards)

        def draft(given: Any, rewards: Any, states: Any, actions: Any) -> Draft:
            return draft_from_pairs(given, state_index, action_index, rewards, states, actions)

        return cls._from_drafts(transitions, draft, states, actions, options)

    @classmethod
    def _from_drafts(cls, given: Any, draft: Callable[..., Draft], states: Any, actions: Any, options: Options) -> Self:
        """``draft`` takes transitions, rewards and names. Later periods are matched with the names of the first."""
        if not isinstance(given, ByPeriod):
            return cls(
                draft(given, by_name(options.get("metrics"), "metrics").get("reward"), states, actions), **options
            )

        def draft_of(part: Any, metrics: Mapping[str, Any], first: MDP | None) -> Draft:
            names = (states, actions) if first is None else (first.states, first.actions)
            return draft(part, metrics.get("reward"), *names)

        return cast(Self, from_periods(given.periods, draft_of, options))

    @classmethod
    def from_table(
        cls,
        frame: Any,
        *,
        columns: Columns = None,
        decimal: str | None = None,
        ignore: Iterable[str] = (),
        exact_names: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """A model from a DataFrame with the columns ``state``, ``action``, ``next_state`` and ``probability``.

        Every other numeric column is a metric, and repeated outcomes add up. A next state with no rows of its own
        must be in ``terminal``. A column ``period``, counted from 0, gives each period its own rows.

        Parameters
        ----------
        frame
            A DataFrame, or anything that makes one.
        columns
            ``{their heading: our heading}``, or a list of headings for all columns. Usual synonyms, such as
            ``from_state`` or ``s'``, need neither.
        decimal
            ``"."`` or ``","``, where text such as ``1,250`` leaves the decimal mark in doubt.
        ignore
            Columns that are not metrics, although they hold numbers.
        exact_names
            Whether to take names as they are, where they differ only in capitals or spaces or begin with ``#``.
        """
        drafts = draft_from_table(frame, columns, decimal, ignore, exact_names)
        return cls._from_drafts(drafts, lambda draft, *_: draft, None, None, options)

    @classmethod
    def from_counts(
        cls,
        log: Any,
        *,
        support: Any = None,
        columns: Columns = None,
        sheet: str | None = None,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        ignore: Iterable[str] = (),
        exact_names: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """The model whose probabilities are the frequencies in a log. It keeps the ``counts``, for `Confidence`.

        A pair that was never seen is not available. Other options are those of `from_table` and `lpmdp.read`.

        Parameters
        ----------
        log
            A table, or the path of one, with the columns ``state``, ``action``, ``next_state`` and perhaps ``count``.
            Other numeric columns are metrics, except those that number the rows, such as ``episode`` and ``step``.
        support
            A model, a table or the path of a table, with the transitions that can happen at all. By default any can.

        Examples
        --------
        >>> log = {"state": ["up"] * 4, "action": ["run"] * 4, "next_state": ["up", "up", "up", "down"]}
        >>> MDP.from_counts(log, terminal="down").transitions.toarray()[0]
        array([0.75, 0.25])
        """
        draft = draft_from_log(log, support, columns, sheet, encoding, decimal, ignore, exact_names)
        try:
            return cls(draft, **options)
        except ModelError as error:
            if "no state" in str(error):
                error.args = (f"{error} To add a state that was never seen, give a row to it with a count of 0.",)
            raise

    @classmethod
    def from_function(
        cls,
        step: Callable[[Any, Any], Iterable[Any]],
        *,
        actions: Iterable[Hashable] | Callable[[Any], Iterable[Hashable]],
        states: Iterable[Hashable] | None = None,
        max_states: int = MAX_STATES,
        max_transitions: int | None = None,
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """A model from a function that lists what can happen.

        Parameters
        ----------
        step
            ``step(state, action)`` yields ``(probability, next_state, {metric: value})``. A metric that an outcome
            leaves out is 0 there, and a bare number is the reward. It is never called in a terminal state.
        actions
            A list, or a function of the state.
        states
            All states in order. Without it they are found by search from ``start``.
        max_states, max_transitions
            The search stops with an error beyond this many states, or outcomes. Those are by default 50 million, and
            without limit if ``states`` are given.
        progress
            Whether to show the search's progress. By default it appears on a terminal after a second.

        Examples
        --------
        >>> def step(height, climb):
        ...     yield 0.5, min(height + climb, 3), {"effort": climb}
        ...     yield 0.5, 0, {"effort": climb, "falls": 1}
        >>> MDP.from_function(step, actions=[1, 2], start=0, terminal=3)
        <MDP with 4 states, 2 actions, 7 pairs; 1 terminal; metrics: effort, falls>
        """
        terminal = options.get("terminal")
        if isinstance(terminal, str):
            terminal = by_name(options.get("labels"), "labels").get(terminal, terminal)
        if max_transitions is None and states is None:
            max_transitions = MAX_TRANSITIONS
        budget = Budget(max_states, max_transitions, progress)
        return cls(draft_from_function(step, actions, states, options.get("start"), terminal, budget), **options)

    @classmethod
    def from_variables(
        cls,
        step: Callable[[Any, Any], Iterable[Any]],
        *,
        states: Mapping[str, Iterable[Hashable]],
        actions: Mapping[str, Iterable[Hashable]] | Iterable[Hashable],
        valid: Callable[[Any], Any] | None = None,
        allowed: Callable[[Any, Any], Any] | None = None,
        periods: int | None = None,
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """`from_function` on arrays: a model whose states are the combinations of some variables.

        Every function, also one for a label, a metric or ``terminal``, is given an array for each variable, as in
        ``s.stock``, and works entry by entry.

        Parameters
        ----------
        step
            ``step(s, a)`` yields ``(probability, {variable: next value}, {metric: value})`` for a batch of pairs. Each
            number may be an array. A variable that an outcome leaves out keeps its value.
        states
            ``{variable: its values}``, which are numbers or text. States are named tuples, last variable fastest.
        actions
            The same, or a list: then ``a`` is an array of its items. With one variable, the actions are its values.
        valid, allowed
            ``valid(s)`` says which combinations are states, and ``allowed(s, a)`` which actions each has.
        periods
            Gives this many periods transitions of their own. ``step`` and the metrics then also have ``s.period``.
        progress
            Whether to show the progress. By default it appears on a terminal after a second.

        Examples
        --------
        >>> def step(s, a):
        ...     for demand in (0, 1, 2):
        ...         sold = np.minimum(s.stock, demand)
        ...         yield 1 / 3, {"stock": s.stock - sold + a.order}, {"profit": 3 * sold - a.order}
        >>> fits = lambda s, a: s.stock + a.order <= 4
        >>> MDP.from_variables(step, states={"stock": range(5)}, actions={"order": range(3)}, allowed=fits)
        <MDP with 5 states, 3 actions, 12 pairs; variables: stock; metrics: profit>
        """
        require_options(options)
        space = Space(states, actions, valid, allowed, progress, bool(options.get("rates")))
        metrics = by_name(options.get("metrics"), "metrics")
        labels, terminal = on_states(space, by_name(options.get("labels"), "labels"), options.get("terminal"))
        options["labels"], options["terminal"] = labels, terminal
        normalize = bool(checked_normalize(options.get("normalize")))
        if periods is None:
            options["metrics"] = {name: on_positions(space, name, metric) for name, metric in metrics.items()}
            return cls(draft_from_variables(step, space, terminal, normalize, metrics), **options)
        spaces = space.by_period(periods)
        options["metrics"] = {name: in_each_period(spaces, name, metric) for name, metric in metrics.items()}
        with closing(space.batches(len(spaces), 1, "periods")) as shown:

            def draft_of(own: Space, *_: Any) -> Draft:
                next(shown)
                return draft_from_variables(step, own, terminal, normalize, metrics)

            return cast(Self, from_periods(spaces, draft_of, options))

    @classmethod
    def from_gymnasium(cls, env: Any, **options: Unpack[Options]) -> Self:
        """The model of a Gymnasium toy-text environment, with its state numbers and its start.

        ``env`` may also be a bare table ``P[state][action]``, or any object that holds one as ``P``.
        A transition marked ``terminated`` arrives, and then the episode ends. The environment's time limit is not
        part of the model: ask a question with a ``Horizon`` for that.
        """
        return cls(draft_from_gymnasium(env, options.get("start")), **options)

    def replace(
        self,
        *,
        transitions: Any = None,
        rates: bool = False,
        metrics: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
        start: Any = None,
        uncertainty: Intervals | None = None,
    ) -> Self:
        """A changed copy, which shares the transitions unless others are given.

        Metrics and labels are added or overridden by name, and ``{name: None}`` removes one. A metric may also have
        one entry for each of ``pairs``.

        Parameters
        ----------
        transitions
            A row for each of ``pairs``, or as for `from_arrays`. Metrics by outcome are averaged anew, and an outcome
            that is new pays its pair's old mean. The endings stay. Counts, support and intervals do not, since they
            describe the old transitions.
        rates
            In continuous time, whether these are rates. If not, each pair keeps its total rate.
        uncertainty
            `Intervals` to keep with the model, as an interval file does.
        """
        if uncertainty is not None:
            changed = self.replace(transitions=transitions, rates=rates, metrics=metrics, labels=labels, start=start)
            bounds = bounds_of(changed._structure, uncertainty)
            return cast(Self, changed._with(replace(changed._structure, bounds=bounds), dict(changed.metrics)))
        if isinstance(transitions, ByPeriod):
            if self.continuous_time is not None:
                raise no_periods()
            periods = range(len(transitions.periods))
            seasonal = NonstationaryMDP(*staged([self.at(t) for t in periods], {}, lambda t, _: self.at(t)))
            changes = {"transitions": transitions, "rates": rates, "metrics": metrics, "labels": labels, "start": start}
            return cast(Self, seasonal.replace(**changes))
        if transitions is not None:
            moved = self._with(*with_transitions(self._structure, self.metrics, transitions, rates))
            return cast(Self, moved.replace(metrics=metrics, labels=labels, start=start))
        if rates:
            raise ModelError("rates=True says what the transitions are. Give transitions= too, or leave it out.")
        # With one action in every state, an entry for each pair is also one for each state.
        rows = self.pairs if self.n_pairs > self.n_states else None
        kept = {} if self._structure.outcomes is None else self._structure.outcomes.metrics
        old_metrics = {name: Metric(values, kept.get(name)) for name, values in self.metrics.items()}
        reader = MetricReader(self._structure, rows, reward=old_metrics.get("reward"))
        metrics, labels = by_name(metrics, "metrics"), by_name(labels, "labels")
        new_metrics = reader.read_all({name: values for name, values in metrics.items() if values is not None})
        new_labels = _masks(self.states, {name: states for name, states in labels.items() if states is not None})
        all_metrics = _without({**old_metrics, **new_metrics}, metrics, "metric")
        structure = self._structure
        if (time := self.continuous_time) is not None:
            lumps, accruals = by_kind(new_metrics)
            same = all_metrics.keys() - new_metrics.keys() - {TIME}
            lumps |= {name: Metric(values, kept.get(name)) for name, values in time.lumps.items() if name in same}
            accruals |= {name: Metric(values) for name, values in time.accruals.items() if name in same}
            structure, timed = per_decision(structure, lumps, accruals)
            all_metrics = {name: timed[name] for name in (*all_metrics, TIME)}
        all_labels = _without({**self.labels, **new_labels}, labels, "label")
        vector = self.start_vector(start) if self.has_start or start is not None else None
        changed = object.__new__(type(self))
        changed.__setstate__((*_with_metrics(structure, reader, all_metrics), all_labels, vector, self.discount))
        return changed

    def nominal(self) -> Self:
        """The same model without its counts, support and intervals, as if its probabilities were known."""
        plain = replace(self._structure, counts=None, support=None, bounds=None)
        return cast(Self, self._with(plain, dict(self.metrics)))

    @property
    def variables(self) -> tuple[str, ...]:
        """The fields of the states, if they are named tuples. ``states.column(name)`` has each state's value."""
        return self.states.variables

    @property
    def transitions(self) -> Sparse:
        """Sparse, with a row for each pair and a column for each state. The rows of terminal states are empty."""
        return self.dynamics.matrix

    @property
    def outcomes(self) -> Outcomes:
        """What can happen after each pair, and what each outcome pays where a pair's outcomes differ in that.

        Examples
        --------
        >>> def step(state, action):
        ...     yield 0.99, state, {"cost": 0, "hours": 1}
        ...     yield 0.01, state, {"cost": 1000, "hours": 1}
        >>> mdp = MDP.from_function(step, actions=["run"], start="up")
        >>> mdp.metrics["cost"].tolist(), dict(mdp.outcomes.metrics)
        ([10.0], {'cost': array([   0., 1000.])})
        """
        return self._structure.all_outcomes()

    def at(self, period: int) -> "MDP":
        """The stationary model with one period's transitions and metrics.

        Examples
        --------
        >>> from lpmdp import by_period
        >>> MDP.from_pairs(by_period([np.eye(2), np.eye(2)[::-1]]), [0, 1], [0, 0]).at(1).transitions.toarray()
        array([[0., 1.],
               [1., 0.]])
        """
        lengths = [len(values) for values in self.metrics.values() if values.ndim > 1]
        period, structure = require_period(period, min(lengths, default=None)), self._structure
        if not lengths:
            return self
        if structure.outcomes is not None:
            paid = ReadOnlyMapping({name: row_of(row, period) for name, row in self.outcomes.metrics.items()})
            structure = replace(structure, outcomes=replace(self.outcomes, metrics=paid))
        return self._with(structure, {name: row_of(values, period) for name, values in self.metrics.items()})

    def _with(self, structure: Structure, metrics: dict[str, Floats]) -> "MDP":
        """A model with these transitions and metrics, and all else as in this one."""
        other = object.__new__(MDP)
        other.__setstate__((structure, metrics, *self.__getstate__()[2:]))
        return other

    def state_index(self, state: Hashable) -> int:
        """A state's position in ``states``."""
        return self.states.index(state)

    def action_index(self, action: Hashable) -> int:
        """An action's position in ``actions``."""
        return self.actions.index(action)

    def pair_index(self, state: Hashable, action: Hashable) -> int:
        """A pair's position in ``pairs``."""
        return self.pairs.index((state, action))

    def state_mask(self, states: Any) -> Mask:
        """The ``(S,)`` mask for a label's name, or for anything that can be given as a label."""
        return by_state.state_mask(self.states, states, self.labels)

    def state_values(self, values: Any, what: str) -> Floats:
        """Finite ``(S,)`` floats from a number, a sequence, a mapping or a function; messages call them ``what``."""
        return by_state.state_values(self.states, values, what)

    def start_vector(self, start: Any = None) -> Floats:
        """The read-only ``(S,)`` distribution for any form of start, or the model's own."""
        return self.start if start is None else frozen(by_state.start_vector(self.states, start))

    def name_states(self, indices: Sequence[int] | Ints) -> str:
        """Short text that names these states, for a message."""
        return self.states.mention(indices)

    def __repr__(self) -> str:
        counts = {"state": self.n_states, "action": self.n_actions, "pair": self.n_pairs}
        parts = [", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())]
        parts += [] if self.periods is None else [f"transitions for {self.periods:,} period{'s' * (self.periods > 1)}"]
        parts += [] if self.continuous_time is None else ["in continuous time"]
        seen = 0 if self.counts is None else int(self.counts.sum())
        parts += [f"from {seen:,} observation{'s' * (seen != 1)}"] if seen else []
        parts += [] if self.uncertainty is None else ["with intervals"]
        parts += [f"{self.terminal.sum():,} terminal"] if self.terminal.any() else []
        named: dict[str, Iterable[str]] = {"variables": self.variables, "metrics": self.metrics, "labels": self.labels}
        parts += [f"{kind}: {', '.join(names)}" for kind, names in named.items() if names]
        return f"<MDP with {'; '.join(parts)}>"

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"An MDP cannot be changed, so {name} cannot be set. Use replace() for a changed copy.")

    def __getstate__(self) -> tuple[Any, ...]:
        # Fresh dynamics, so that what solvers have cached on these stays behind.
        dynamics = replace(self.dynamics, comm=SINGLE_PROCESS)
        start = self.start if self.has_start else None
        return replace(self._structure, dynamics=dynamics), dict(self.metrics), dict(self.labels), start, self.discount

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        structure, metrics, labels, start, discount = state
        for name in metrics.keys() & labels.keys():
            raise ModelError(f"{name!r} names both a metric and a label. Rename one of them.")
        pairs, dynamics, terminal = structure.pairs, structure.dynamics, structure.terminal
        has_start = start is not None
        if not has_start:
            live = terminal if terminal.all() else ~terminal
            start = live / np.count_nonzero(live)
        arrays = [start, terminal, pairs.state, pairs.action, dynamics.offsets, dynamics.termination]
        arrays += [dynamics.row_number]
        if (outcomes := structure.outcomes) is not None:
            arrays += [outcomes.offsets, outcomes.next_state, outcomes.probability, outcomes.ends]
            arrays += outcomes.metrics.values()
        for array in (*arrays, *metrics.values(), *labels.values()):
            if isinstance(array, np.ndarray):
                frozen(array)
        for matrix in (dynamics.stored, structure.counts, structure.support, *(structure.bounds or ())):
            if matrix is not None:
                read_only(matrix)
        vars(self).update(
            _structure=structure,
            states=pairs.states,
            actions=pairs.actions,
            pairs=pairs,
            pair_state=pairs.state,
            pair_action=pairs.action,
            n_states=len(pairs.states),
            n_actions=len(pairs.actions),
            n_pairs=len(pairs),
            dynamics=dynamics,
            continuous_time=structure.continuous_time,
            endings=None if structure.endings is None else read_only(structure.endings),
            counts=structure.counts,
            support=structure.support,
            uncertainty=structure.bounds and Intervals(*structure.bounds),
            terminal=terminal,
            metrics=MappingProxyType(metrics),
            labels=MappingProxyType(labels),
            start=start,
            has_start=has_start,
            discount=discount,
        )


class NonstationaryMDP(MDP):
    """A model whose transitions change by period. The first stage gives the labels, the start and the discount."""

    periods: int
    _stages: tuple[MDP, ...]
    _COMMON = "states actions pairs pair_state pair_action n_states n_actions n_pairs terminal labels start has_start"

    def __init__(self, stages: Iterable[MDP], order: Sequence[int]):
        first = next(stages := iter(stages))
        structures, metrics = joined(((stage._structure, stage.metrics) for stage in chain([first], stages)), order)
        made = [
            first._with(structure, {name: row_of(values, period) for name, values in metrics.items()})
            for structure, period in zip(structures, first_periods(order))
        ]
        vars(self).update(
            {name: getattr(first, name) for name in self._COMMON.split()},
            _stages=tuple(made[number] for number in order),
            periods=len(order),
            dynamics=PeriodDynamics([made[number].dynamics for number in order]),
            metrics=MappingProxyType(metrics),
            discount=first.discount,
        )

    def _only_by_period(self) -> NoReturn:
        raise only_by_period(self.periods)

    transitions = endings = outcomes = _structure = property(_only_by_period)

    def at(self, period: int) -> MDP:
        return self._stages[require_period(period, self.periods)]

    def nominal(self) -> Self:
        return self

    def replace(self, **changes: Any) -> Self:
        if changes.get("uncertainty") is not None:
            raise UnsupportedError(
                "Intervals bound one matrix, and this model has one for each period. Use L1 in solve."
            )
        metrics = by_name(changes.pop("metrics", None), "metrics")

        def changed(period: int, _: MDP | None) -> MDP:
            return self._stages[period].replace(metrics=of_period(metrics, period), **of_period(changes, period))

        return type(self)(*staged(self._stages, {**changes, **metrics}, changed))

    def __reduce__(self) -> tuple[Any, ...]:
        numbers = {stage: number for number, stage in enumerate(dict.fromkeys(self._stages))}
        return type(self), (list(numbers), [numbers[stage] for stage in self._stages])


def from_periods(
    parts: Sequence[Any], draft_of: Callable[[Any, Mapping[str, Any], MDP | None], Draft], options: Options
) -> MDP:
    """The model with one of ``parts`` in each period, which may be anything that describes its transitions.

    ``draft_of`` takes a part, that period's metrics and, after period 0, the model of period 0.
    """
    if options.get("rates"):
        raise no_periods()
    metrics = by_name(options.get("metrics"), "metrics")

    def stage(period: int, first: MDP | None) -> MDP:
        own: Any = {**options, "metrics": of_period(metrics, period)}
        if first is not None:
            own |= {"terminal": first.terminal, "labels": None, "start": None}
        return MDP(draft_of(parts[period], own["metrics"], first), **own)

    return NonstationaryMDP(*staged(parts, metrics, stage))


def _with_metrics(
    structure: Structure, reader: MetricReader, metrics: Mapping[str, Metric]
) -> tuple[Structure, dict[str, Floats]]:
    """The structure that a model with these metrics keeps, and their means."""
    by_outcome = {name: metric.by_outcome for name, metric in metrics.items() if metric.by_outcome is not None}
    outcomes = structure.outcomes
    if by_outcome:
        outcomes = replace(reader.outcomes if outcomes is None else outcomes, metrics=ReadOnlyMapping(by_outcome))
    structure = replace(structure, outcomes=outcomes if by_outcome else None, source=None, outcome_source=None)
    return structure, {name: metric.by_pair for name, metric in metrics.items()}


def _masks(states: Names, labels: Mapping[str, Any]) -> dict[str, Mask]:
    return {name: by_state.state_mask(states, chosen, {}, f"label {name!r}") for name, chosen in labels.items()}


def _without(known: dict[str, Any], changes: Mapping[str, Any], kind: str) -> dict[str, Any]:
    for name, values in changes.items():
        if values is None and known.pop(name, None) is None:
            raise unknown(kind, name, known)
    return known
