"""Calling functions in a child process, so that an exit or a crash fails one call only.

`multiprocessing` does not fit: forking is unsafe once torch has started threads or CUDA, spawning
runs the caller's script again, and neither works in a Dask worker, which is a daemon process.
"""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import IO, Any, Self

from relshot.episodes.errors import BenchError

_EXIT_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Failure:
    """The outcome of a call that did not return."""

    message: str
    traceback: str = ""
    """Empty for a `BenchError`, and for a process that ended without writing one."""
    exit_code: int | None = None
    """Set if the call exited or its process died. Negative for a signal, as in `subprocess`."""

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        exit_request = find_system_exit(error)
        if isinstance(error, BenchError) and not exit_request:
            return cls(str(error))
        prefix = "" if isinstance(error, BenchError) else f"{type(error).__name__}: "
        formatted = "".join(traceback.format_exception(exit_request or error))
        return cls(f"{prefix}{error}", formatted, 1 if exit_request else None)


def find_system_exit(error: BaseException) -> SystemExit | None:
    """Return `error` or its direct cause, if that is a `SystemExit`."""
    return next((e for e in (error, error.__cause__) if isinstance(e, SystemExit)), None)


class ChildProcess:
    """A context manager that runs calls one at a time in a process that it starts on demand.

    The process is replaced after a call that fails with anything but a `BenchError`, because its
    state, such as a CUDA context, may then be unusable.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._directory = TemporaryDirectory(prefix="relshot-")
        self._crash_log = Path(self._directory.name) / "crash.txt"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._directory:
            self._stop(timeout=1 if error_type else _EXIT_TIMEOUT_SECONDS)

    def call[T](self, function: Callable[..., T], *arguments: object) -> T | Failure:
        """Return `function(*arguments)` or its failure. Both ends must be picklable."""
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        try:
            _send_message(process.stdin, (function, arguments))
            while isinstance(reply := pickle.load(process.stdout), Warning):
                warnings.warn(reply, stacklevel=1)
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            exit_code = self._stop()
            crash_log = self._crash_log.read_text(errors="replace")
            return Failure(_describe_exit(exit_code), crash_log, exit_code)
        if isinstance(reply, Failure) and reply.traceback:
            self._stop()
        return reply

    def _start(self) -> subprocess.Popen[bytes]:
        self._crash_log.write_text("")
        code = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m.serve_calls()"
        command = [sys.executable, "-c", code, str(self._crash_log), *map(str, sys.path)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def _stop(self, timeout: float = _EXIT_TIMEOUT_SECONDS) -> int:
        """End the process, by force after `timeout` seconds, and return its exit code."""
        process, self._process = self._process, None
        if not process:
            return 0
        assert process.stdin
        with suppress(BrokenPipeError), process:
            try:
                with suppress(BrokenPipeError):
                    _send_message(process.stdin, None)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(timeout)
            finally:
                process.kill()
        return process.wait()


def serve_calls() -> None:
    """Run the calls that the parent sends. This is the entry point of the child process."""
    # Move the pipes to private descriptors, so that a method can neither read nor corrupt them.
    request_pipe, reply_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_descriptor, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    if hasattr(os, "register_at_fork"):  # A fork that kept the pipe open would hide a crash.
        os.register_at_fork(
            after_in_child=lambda: os.dup2(null_descriptor, reply_pipe.fileno(), inheritable=False)
        )
    faulthandler.enable(os.open(sys.argv[1], os.O_WRONLY))
    del sys.argv[1:]

    def forward_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        _send_message(reply_pipe, UserWarning(str(message)))

    warnings.showwarning = forward_warning
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(request_pipe, requests), daemon=True).start()
    with suppress(KeyboardInterrupt, BrokenPipeError):  # The parent reports Ctrl-C.
        for function, arguments in iter(requests.get, None):
            try:
                reply = function(*arguments)
            except BaseException as error:  # A method may raise anything, or call sys.exit.
                reply = Failure.from_exception(error)
            _send_message(reply_pipe, reply)


def _read_requests(pipe: IO[bytes], requests: SimpleQueue[Any]) -> None:
    """Queue each request. End the process when the parent dies, to release its locks."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(1)


def _send_message(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"The job's process exited with code {exit_code} before it finished."
    return f"The job's process was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})."
