"""python -m contextual_envs COMMAND"""

import contextlib
import functools
import inspect
import io
import re
import sys
from collections.abc import Sequence

import tyro

from contextual_envs.commands import COMMANDS
from contextual_envs.errors import ContextualError, UsageError, unknown
from contextual_envs.plumbing import stopping

PROG = "python -m contextual_envs"


def main(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(f"usage: {PROG} COMMAND [--help]\n")
        for name, command in COMMANDS.items():
            print(f"  {name:9}{str(command.__doc__).splitlines()[0]}")
        return
    name, *rest = arguments
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    signature = inspect.signature(COMMANDS[name])
    flags = [
        f"--{key.replace('_', '-')}" for key, each in signature.parameters.items() if each.default is not each.empty
    ]
    for word in rest:
        if word.startswith("--") and word.partition("=")[0].replace("_", "-") not in (*flags, "--help"):
            raise unknown("flag", word, [*flags, "--help"])

    # Parsing is kept apart from running, so that only tyro's own output is captured.
    def parsed(*positional: object, **keywords: object) -> inspect.BoundArguments:
        return signature.bind(*positional, **keywords)

    functools.update_wrapper(parsed, COMMANDS[name])
    try:
        with contextlib.redirect_stderr(io.StringIO()) as box:
            call = tyro.cli(parsed, args=rest, prog=f"{PROG} {name}", config=(tyro.conf.FlagCreatePairsOff,))
    except SystemExit as stop:
        if stop.code:
            # tyro draws a box, whose first compartment holds the cause.
            compartment = re.split("[─-]{8}", box.getvalue().partition("\n")[2].lstrip(" -"))[0]
            cause = " ".join(word for word in compartment.split() if word not in "│|╰+")
            raise UsageError(f"{cause.rstrip('.')}. See {PROG} {name} --help.") from None
        return
    COMMANDS[name](*call.args, **call.kwargs)


if __name__ == "__main__":
    with stopping.short_errors(ContextualError):
        stopping.become_a_command()
        main(sys.argv[1:])
