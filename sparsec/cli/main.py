"""`sparsec`: picks a command, runs it, and turns a mistake into one message and a status."""

import difflib
import errno
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

from sparsec.cli import taco, terminal
from sparsec.cli.parsers import COMMANDS, parser_for
from sparsec.errors import Error


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:2], "--help"]
    first = words[0] if words else ""
    if first in COMMANDS:
        arguments = parser_for(first).parse_intermixed_args(words[1:])
    elif re.fullmatch(r"\w+", first) and not os.path.exists(first):
        guesses = difflib.get_close_matches(first, COMMANDS, 1)
        advice = f"did you mean {guesses[0]}?" if guesses else "see `sparsec --help`"
        raise Error(f"{first} is not a program, a file or a command; {advice}")
    else:
        arguments, extra = parser_for(None).parse_known_args(words)
        if extra:
            if arguments.program in COMMANDS:
                raise Error(f"the command comes first: sparsec {arguments.program} ...")
            is_operand = re.match(r"-i\b|--threads\b|\w+=", extra[0])
            advice = "to compute on files, use `sparsec run`" if is_operand else "see `sparsec --help`"
            raise Error(f"unrecognized arguments: {' '.join(extra)}; {advice}")
    return int(arguments.command(arguments))


def main(argv: Sequence[str] | None = None) -> int:
    terminal.use_utf8_on_windows()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: terminal.print_error(f"warning: {message}")
            status = _dispatch(list(map(taco.flag, sys.argv[1:] if argv is None else argv)))
        sys.stdout.flush()
        return status
    except SystemExit:  # after --help or --version
        return 0
    except KeyboardInterrupt:
        return 130
    except (Error, MemoryError) as error:
        terminal.print_error(str(error) or "there is not enough memory")
    except (OSError, UnicodeEncodeError) as error:  # Commands report their own files, so this is the output.
        _drop_output()
        if _is_closed_pipe(error):
            return 0
        terminal.print_error(f"cannot write the output: {getattr(error, 'strerror', error)}")
    return 2


def _is_closed_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and getattr(error, "errno", None) == errno.EINVAL:
        return True
    return isinstance(error, BrokenPipeError)


def _drop_output() -> None:
    """Python flushes standard output as it exits, and would complain of it once more."""
    if sys.stdout is sys.__stdout__:
        with suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
