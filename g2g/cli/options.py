"""Flags and start-up that the commands which run a model share."""

import argparse
import math
from collections.abc import Callable
from typing import Any, TypeVar

Number = TypeVar("Number", int, float)


def at_least(lowest: Number) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        value = type(lowest)(text)
        if not lowest <= value < math.inf:
            raise argparse.ArgumentTypeError(f"expected {lowest} or more, got {text}")
        return value

    return number


def add_hardware(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument(
        "--precision",
        choices=("auto", "float32", "bfloat16"),
        default="auto",
        help="auto takes bfloat16 where the hardware has it",
    )


def add_prediction(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--passes", type=at_least(1), metavar="N", help="refine for at most N passes")
    parser.add_argument(
        "--input-format", choices=("conllu", "txt"), default="conllu", help="of standard input"
    )
    add_hardware(parser)


def start_libraries(options: argparse.Namespace) -> None:
    """Resolves --device, and keeps the libraries' own reports off the terminal."""
    import torch  # Commands that run no model are spared these imports.
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if options.device == "cuda" and not torch.cuda.is_available():
        raise ValueError("--device cuda: torch sees no GPU")
    options.device = torch.device("cuda" if options.device != "cpu" and torch.cuda.is_available() else "cpu")


def predictions(options: argparse.Namespace, documents: Any) -> Any:
    from g2g.loading import load

    start_libraries(options)
    model = load(options.model)
    if not hasattr(model, "predict_many"):
        raise ValueError(f"{options.model}: this is an encoder with relations, and has no task to predict")
    return model.to(options.device).predict_many(
        documents, passes=options.passes, precision=options.precision
    )
