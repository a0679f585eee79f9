"""The loop that every task shares: encode with the last graph, predict a new one, until nothing changes.

An item is what a task refines, such as a sentence. A graph is any value that can be compared; None is empty.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor


class Item(Protocol):
    @property
    def start(self) -> Any:
        """The graph that the first pass reads."""

    def __len__(self) -> int:
        """In subwords."""


class Pass(NamedTuple):
    loss: Tensor | None
    graphs: list[Any] | None


def refine(model: Callable[..., Pass], items: Sequence[Item], passes: int) -> list[list[Any]]:
    """Each item's graph after each of its passes. An item leaves the batch once its graph stops changing."""
    histories = [[item.start] for item in items]
    active = list(range(len(items)))
    for _ in range(passes):
        graphs = model([items[i] for i in active], [histories[i][-1] for i in active]).graphs
        for index, graph in zip(active, graphs or (), strict=True):
            histories[index].append(graph)
        if not (active := [i for i in active if histories[i][-1] != histories[i][-2]]):
            break
    return [history[1:] for history in histories]


def after_each_pass(histories: Sequence[Sequence[Any]]) -> Iterator[tuple[int, list[Any]]]:
    """From 1, if any item had several. One that stopped keeps its last graph, and one with none has ()."""
    longest = max(map(len, histories))
    for number in range(1, longest + 1) if longest > 1 else ():
        yield number, [own[:number][-1] if own else () for own in histories]


def losses(
    model: Callable[..., Pass],
    items: Sequence[Item],
    passes: int,
    no_sync: Callable[[], contextlib.AbstractContextManager[Any]],
) -> Iterator[Tensor]:
    """Each pass's loss. Run backward before taking the next, and memory is that of one pass.

    Processes that stopped at different passes would wait for each other forever, so all passes run, and an
    item that has stopped changing counts for nothing. Only the last pass exchanges gradients.
    """
    graphs, counts = [item.start for item in items], [True] * len(items)
    for remaining in reversed(range(passes)):
        with no_sync() if remaining else contextlib.nullcontext():
            loss, predicted = model(items, graphs, counts=counts, decode=remaining > 0)
            assert loss is not None
            yield loss / passes
        if predicted is not None:
            counts = [still and new != old for still, new, old in zip(counts, predicted, graphs, strict=True)]
            graphs = predicted
