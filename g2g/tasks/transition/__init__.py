"""Transition-based dependency parsing: StateTr and SentTr."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from g2g.errors import InputError
from g2g.flags import flag
from g2g.formats.files import TREEBANK
from g2g.metrics import attachment
from g2g.show.trees import TREES
from g2g.tasks.options import Term, TrainingOptions
from g2g.tasks.task import Task


@dataclass(kw_only=True)
class TransitionOptions(TrainingOptions):
    batch_tokens: int = 1024
    terms: Sequence[Term] = ("key", "value")
    variant: Literal["sentence", "state"] = flag("sentence", "SentTr or StateTr")
    graph_input: bool = flag(True, "read the partial tree")
    history: bool | None = flag(None, "an LSTM over the actions (default: on for StateTr)")
    composition: bool | None = flag(None, "of subtrees (default: on for StateTr without graph input)")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.passes != 1:
            raise InputError("--passes: a transition parser builds its tree once and does not refine")
        if self.composition and self.variant != "state":
            raise InputError("--composition needs --variant state")


TRANSITION = Task(
    name="transition",
    model="g2g.tasks.transition.model:TransitionParser",
    options=TransitionOptions,
    layouts=TREEBANK,
    score=attachment.score,
    compare=attachment.compare,
    best_by="las",
    view=TREES,
)
