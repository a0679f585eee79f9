"""`g2g demo`: offline, in about a minute."""

import argparse

from rich.console import Console

from g2g.cli.demo import kernel, parsing
from g2g.cli.options import check_environment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> int:
    check_environment()
    console = Console(markup=False, highlight=False)
    agrees = kernel.show(console)
    parsing.show(console)
    return int(not agrees)
