"""A change to a saved name or shape needs a new format version, and a migration from the one pinned here."""

import json
from pathlib import Path

import pytest

from g2g import tasks
from g2g.nn.saving import FORMAT_VERSION
from g2g.tasks.task_model import TaskConfig

PINNED = Path(__file__).with_name(f"saved_format_{FORMAT_VERSION}.json")
ENCODER = {
    "model_type": "bert",
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "vocab_size": 9,
}
WITH_EVERY_PART = {
    "parser": {"deprels": ["a"], "tags": ["X"]},
    "transition": {"deprels": ["a"], "variant": "state", "history": True, "composition": True},
    "srl": {"deprels": ["a"], "roles": ["A0"], "senses": {"go": ["go.01"]}},
    "coref": {"context": "reduced"},
    "collocation": {"deprels": ["a"], "functions": ["Magn"]},
    "graph": {"input_labels": ["a"], "labels": ["b"]},
}


def layout(task):
    model_class = tasks.get(task).model_class()
    config = model_class.config_class(transformer=ENCODER, terms=["key", "query"], **WITH_EVERY_PART[task])
    weights = model_class(config).state_dict().items()
    return {
        "config": " ".join(sorted(config.to_dict().keys() - TaskConfig().to_dict().keys())),
        "weights": {
            name: "x".join(map(str, weight.shape))
            for name, weight in weights
            if ".transformer." not in name or "relation_tables" in name
        },
    }


@pytest.mark.parametrize("task", tasks.TABLE)
def test_names_and_shapes_are_those_of_this_version(task):
    assert layout(task) == json.loads(PINNED.read_text())[task]
