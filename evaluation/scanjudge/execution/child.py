"""A child Python process that runs calls for its parent and never outlives it.

multiprocessing would import the caller's script again in each child, and needs /dev/shm for its locks.
Plain pipes need neither, and tell which call was running when a child died.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar, cast

Result = TypeVar("Result")
_START = f"import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from {__name__} import serve; serve()"


class ChildDiedError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status

    def __str__(self) -> str:
        return f"killed by signal {-self.status}" if self.status < 0 else f"exit code {self.status}"


class Child:
    def __init__(self, environment: Mapping[str, str], folder: Path | None = None) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *(str(Path(entry).absolute()) for entry in sys.path if entry)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
            env={**os.environ, **environment},
            start_new_session=True,  # so that whatever it starts can be ended with it
        )
        self._replies: queue.SimpleQueue[tuple[bool, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, suppress(Exception):  # a dying child may leave half a message
            while True:
                self._replies.put(pickle.load(pipe))
        self._replies.put(None)

    def call(self, function: Callable[..., Result], *arguments: object, timeout_s: float | None = None) -> Result:
        """Raises what the function raised, `ChildDiedError`, or `TimeoutError` after ending the child."""
        start = time.monotonic()
        timer = threading.Timer(timeout_s or 0, _kill_group, [self._process.pid])
        if timeout_s:
            timer.start()
        try:
            reply = self._reply_to((function, arguments))
        finally:
            timer.cancel()
        if reply is None:
            is_late = timeout_s and time.monotonic() - start >= timeout_s
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)  # let it finish exiting, for its true status
            self.kill()
            raise TimeoutError if is_late else ChildDiedError(self._process.returncode)
        succeeded, value = reply
        if not succeeded:
            raise value
        return cast(Result, value)

    def _reply_to(self, message: object) -> tuple[bool, Any] | None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # if the child is gone, waiting for the reply will say so
            pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
        # The pipe alone would not do: a process forked by the child can keep it open after the child has died.
        alive = True
        while alive:
            alive = self._process.poll() is None
            with suppress(queue.Empty):
                return self._replies.get(timeout=0.2)
        return None

    def kill(self) -> None:
        _kill_group(self._process.pid)
        self._process.wait()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()


def _kill_group(leader: int) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


def serve() -> None:
    """The child's side. Its own stdout becomes stderr, so that stray prints cannot disturb the pipe."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(os.fdopen(os.dup(0), "rb"), calls), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while True:
        function, arguments = calls.get()
        try:
            reply = pickle.dumps((True, function(*arguments)), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            reply = _pickled_failure(error)
        sys.stdout.flush()
        replies.write(reply)
        replies.flush()


def _receive(pipe: IO[bytes], calls: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            calls.put(pickle.load(pipe))
    finally:  # the parent is gone
        _kill_group(os.getpid())


def _pickled_failure(error: Exception) -> bytes:
    error.add_note("In the worker:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip())
    try:
        reply = pickle.dumps((False, error))
        pickle.loads(reply)
    except Exception:
        reply = pickle.dumps((False, RuntimeError(f"{type(error).__name__}: {error}")))
    return reply
