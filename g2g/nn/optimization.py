"""A learning rate of their own for relation tables."""

from typing import Any

from torch import nn

from g2g.errors import InputError
from g2g.nn.tables import RelationTables


def parameter_groups(model: nn.Module, lr: float, table_lr: float) -> list[dict[str, Any]]:
    """An optimiser's two groups: the model's other weights at `lr`, and its relation tables at `table_lr`.

    Fresh tables are zero, and would hardly move at a pretrained model's rate. Frozen weights are left out.
    """
    layers = [module for module in model.modules() if isinstance(module, RelationTables)]
    if not layers:
        raise InputError(f"this {type(model).__name__} has no relation tables; call add_relations first")
    tables = {weight for layer in layers for weight in layer.parameters()}
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return [
        {"params": [weight for weight in trained if weight not in tables], "lr": lr},
        {"params": [weight for weight in trained if weight in tables], "lr": table_lr},
    ]
