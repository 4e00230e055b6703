"""The command line's entry point: logging, signals, exit codes and the last line of stderr."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import traceback
from typing import NoReturn

from scanjudge.core.console import log
from scanjudge.core.errors import GroundTruthError, ScanjudgeError, blame_machine, printable
from scanjudge.core.pip_extras import MissingExtraError, restart_with
from scanjudge.execution.resources import THREAD_VARIABLES, usable_cpus

LAST_LINE_CHARACTERS = 1000  # Grand Challenge shows participants the last line, cut at 1,024
_OBJECTS_BETWEEN_COLLECTIONS = 300_000  # at Python's 700, imports spend much of their time in the garbage collector


class _Stopped(BaseException):
    """Unwinds the stack on a signal, so that workers are ended and scratch files removed."""


def _stop(number: int, _: object) -> NoReturn:
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, signal.SIG_IGN)  # a second signal must not interrupt the clean-up
    raise _Stopped(signal.Signals(number).name)


def _fail(message: str, code: int) -> NoReturn:
    *lines, last = message.rstrip().split("\n")
    sys.stdout.flush()
    last = printable(last, LAST_LINE_CHARACTERS - 3)[:LAST_LINE_CHARACTERS]
    print(*lines, last, sep="\n", file=sys.stderr, flush=True)
    os._exit(code)  # a library's shutdown warning would take the last line's place


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # spares a last search for garbage among all that the libraries have loaded
    # Left alone, torch and BLAS start a thread for each of the host's cores, whatever the container may use.
    if not any(name in os.environ for name in THREAD_VARIABLES):
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(usable_cpus())))
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # it would look for them in every installed package
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that cannot be shown is no reason to fail
    log.addHandler(logging.StreamHandler(sys.stderr))
    log.setLevel(logging.INFO)
    log.propagate = False
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _stop)
    # Codabench appends its whole command to the image's entry point, or replaces the entry point with it.
    arguments = sys.argv[2:] if sys.argv[1:2] == ["scanjudge"] else sys.argv[1:]
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("--help", "-h", "--version")):
        arguments = ["evaluate", *arguments]
    try:
        with blame_machine():
            from scanjudge.cli.commands import run

            run(arguments)
    except MissingExtraError as error:
        restart_with(error.extra, sys.argv[1:])
        _fail(str(error), error.exit_code)
    except ScanjudgeError as error:
        if isinstance(error, GroundTruthError) and os.environ.get("SCANJUDGE_DEBUG"):
            log.error("%s", error.finding)
        _fail(str(error), error.exit_code)
    except _Stopped as stopped:
        _fail(f"Stopped by {stopped} before the run had finished; no scores were written.", 1)
    except MemoryError:
        _fail("The evaluator ran out of memory, so nothing was scored. Use fewer --workers or a larger machine.", 1)
    except Exception as error:
        # A library's message may quote hidden paths or values, so by default only the code's places are shown.
        if os.environ.get("SCANJUDGE_DEBUG"):
            traceback.print_exception(error)
        else:
            traceback.print_tb(error.__traceback__)
        _fail(f"Internal error ({type(error).__name__}); nothing was scored. SCANJUDGE_DEBUG=1 shows its message.", 1)
