"""Any graph over tokens and extra nodes, with any other as input."""

import re
from dataclasses import dataclass
from typing import Literal

from g2g.flags import flag
from g2g.formats import graphs
from g2g.metrics import edges
from g2g.show.trees import GRAPHS
from g2g.tasks.options import TrainingOptions
from g2g.tasks.task import Task


@dataclass(kw_only=True)
class GraphOptions(TrainingOptions):
    table_learning_rate: float = 1e-2
    passes: int = 3
    decoding: Literal["free", "ordered", "tree"] = flag(
        "free", "any edges; edges to the same node or an earlier one; or a tree"
    )


GRAPH = Task(
    name="graph",
    model="g2g.tasks.graph.model:GraphModel",
    options=GraphOptions,
    layouts={"jsonl": graphs},
    recognises=lambda suffix, opening: set(re.findall(r'"(tokens|sentences)"\s*:', opening)) == {"tokens"},
    score=edges.score,
    best_by="f1",
    view=GRAPHS,
)
