"""Flags and start-up that the commands which run a model share."""

import argparse
from collections.abc import Iterator
from typing import Any

from g2g.errors import InputError
from g2g.formats import files, layouts
from g2g.formats.document import Document
from g2g.tasks.flags import at_least


def add_hardware(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument(
        "--precision",
        choices=("auto", "float32", "bfloat16"),
        default="auto",
        help="auto takes bfloat16 where the hardware has it",
    )


def add_input_format(parser: argparse.ArgumentParser) -> None:
    text = "in place of a suffix (default for standard input: conllu, or jsonl for graph)"
    parser.add_argument("--input-format", choices=layouts.SUFFIXES, help=text)


def add_prediction(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--passes", type=at_least(1), metavar="N", help="refine for at most N passes")
    add_input_format(parser)
    parser.add_argument("--parser", metavar="DIR", help="for a model that reads trees: take this parser's")
    parser.add_argument(
        "--find-predicates", action="store_true", help="srl: ignore those that the file marks"
    )
    parser.add_argument("--unique-core-roles", action="store_true", help="srl: each at most once in a frame")
    add_hardware(parser)


def start_libraries(options: argparse.Namespace) -> None:
    """Resolves --device, and keeps the libraries' own reports off the terminal."""
    import torch  # Commands that run no model are spared these imports.
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if options.device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch sees no GPU")
    options.device = torch.device("cuda" if options.device != "cpu" and torch.cuda.is_available() else "cpu")


def open_model(options: argparse.Namespace) -> Any:
    from g2g.loading import load

    start_libraries(options)
    model = load(options.model)
    if not hasattr(model, "predict_many"):
        raise InputError(f"{options.model}: this is an encoder with relations, and has no task to predict")
    if options.parser:
        if getattr(model.config, "start", "empty") == "empty":
            raise InputError(f"--parser: {options.model} was trained without trees as input")
        model.use_parser(options.parser)
    for name in ("find_predicates", "unique_core_roles"):
        if getattr(options, name):
            if model.task != "srl":
                raise InputError(f"--{name.replace('_', '-')} is for srl, and this is a {model.task} model")
            setattr(model.config, name, True)
    return model.to(options.device)


def predictions(model: Any, options: argparse.Namespace) -> Iterator[Document]:
    documents = files.read([options.file], options.input_format, model.task)
    return model.predict_many(documents, passes=options.passes, precision=options.precision)
