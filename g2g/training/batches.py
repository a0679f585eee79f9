"""Batches by token budget."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from g2g.errors import InputError

_FEWEST_UPDATES = 8  # in an epoch; a small corpus gets smaller batches, or it could not be fitted


class TokenBatches:
    """Each epoch cuts a fresh shuffle into the same number of runs, of about `budget` tokens each.

    Rows are packed, so items need not be sorted by length. The order depends only on the seed and the
    epoch, which `steps_done` gives: a resumed run sees the batches that it would have seen.
    """

    def __init__(
        self,
        lengths: Sequence[int],
        budget: int,
        seed: int,
        steps_done: Callable[[], int],
        process: int = 0,
        processes: int = 1,
    ) -> None:
        if len(lengths) < processes:
            raise InputError(
                f"{processes} processes need as many training items, and there are {len(lengths)}"
            )
        self.lengths, self.seed, self.steps_done = np.array(lengths), seed, steps_done
        self.process, self.processes = process, processes
        updates = max(_FEWEST_UPDATES, math.ceil(sum(lengths) / budget / processes))
        self.updates = min(updates, len(lengths) // processes)

    def __len__(self) -> int:
        return self.updates

    def most_tokens(self) -> int:
        """No batch of any epoch has more."""
        runs, ordered = self.updates * self.processes, np.sort(self.lengths)
        return int(min(ordered[-1] + math.ceil(ordered.sum() / runs), ordered[runs - 1 :].sum()))

    def __iter__(self) -> Iterator[list[int]]:
        epoch = self.steps_done() // self.updates
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.lengths))
        runs, ends = self.updates * self.processes, self.lengths[order].cumsum()
        number = np.arange(1, runs)
        cuts = np.searchsorted(ends, ends[-1] * number / runs, side="right")
        # An item longer than the budget makes cuts coincide; each run still gets one item.
        cuts = np.maximum.accumulate((cuts - number).clip(0, len(order) - runs)) + number
        for run in np.split(order, cuts)[self.process :: self.processes]:
            yield run.tolist()
