"""The `g2g` command. A subcommand is a module with `add_arguments` and `run`; its docstring is the help."""

import argparse
import sys
from collections.abc import Sequence

from g2g.cli import demo, info

__all__ = ["main"]

_COMMANDS = {"demo": demo, "info": info}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="g2g", description="Graph-to-Graph Transformers on fused kernels.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    try:
        return _COMMANDS[options.command].run(options)
    except (ValueError, OSError) as error:
        print(f"g2g {options.command}: {error}", file=sys.stderr)
        return 1
