"""The `tb-debugger` command. A subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from tb_debugger_plugin.cli.output import CommandError, say

# The help imports all of these, so they put off heavy imports until `run`.
_SUBCOMMANDS = ("run", "report", "repro", "compare", "saved-model", "profile", "demo")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message} (see `{self.prog} --help`)", status=2)


def _parser(subcommands: Sequence[str]) -> argparse.ArgumentParser:
    # With abbreviations, argparse would find a script's own options ambiguous.
    parser = _Parser(
        prog="tb-debugger",
        description="Find out why a training program goes NaN.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--version", action="version", version=f"%(prog)s {version('tb-debugger-plugin')}"
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in subcommands:
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        subparser = subparsers.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def _take_local_rank(words: list[str]) -> list[str]:
    """`torch.distributed.launch` and DeepSpeed put it first, though it is meant for the script."""
    at = int(words[:1] == ["run"])
    found = re.fullmatch(r"--local[-_]rank(=.*)?", "".join(words[at : at + 1]))
    span = slice(at, at + (0 if not found else 1 if found[1] else 2))
    taken, words[span] = words[span], []
    return taken


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        given = argparse.Namespace(for_script=_take_local_rank(words))
        # Whatever is imported here stays in the memory of the program that `run` starts.
        chosen = [each for each in words[:1] if each in _SUBCOMMANDS]
        arguments = _parser(chosen or _SUBCOMMANDS).parse_args(words, given)
        status: int = arguments.run(arguments)
    except CommandError as error:
        say(str(error))
        return error.status
    return status
