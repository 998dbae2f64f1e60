"""Fork server: imports torch and scikit-learn once, then forks a worker for each request.

The server is `python -m viewlab.execution.fork_server`. Its standard input is a Unix socket, and it
exits when the client process closes that socket. A request passes four file descriptors: the
worker's standard input, output and error, and a pipe to which the server writes the worker's exit
code. The client then sends the worker's configuration as the first line of its standard input.

Forking with these libraries loaded is safe only on Linux. The fork server of `multiprocessing` is
unsuitable, because it imports the user's main script again in every child.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import warnings
from pathlib import Path
from typing import NamedTuple, NoReturn

from viewlab.execution import worker
from viewlab.execution.ipc import WorkerType
from viewlab.system.subprocesses import build_module_command, freeze_gc

IS_SUPPORTED = sys.platform == "linux"
STDIN_FD, STDERR_FD = 0, 2
FDS_PER_REQUEST = 4


class _Server(NamedTuple):
    process: subprocess.Popen[bytes]
    request_socket: socket.socket


_servers: dict[str, _Server] = {}  # by PYTHONPATH, which determines the code that a server imports
_servers_lock = threading.Lock()


class ForkedProcess:
    """A forked torch worker, with the part of the `subprocess.Popen` interface that the pool uses.

    The worker gets the current environment and working directory, not those of the server.
    """

    def __init__(self, index: int) -> None:
        stdin_read_fd, stdin_write_fd = os.pipe()
        stdout_read_fd, stdout_write_fd = os.pipe()
        exit_code_read_fd, exit_code_write_fd = os.pipe()
        self.stdin = os.fdopen(stdin_write_fd, "wb")
        self.stdout = os.fdopen(stdout_read_fd, "rb")
        self._exit_code_pipe = os.fdopen(exit_code_read_fd, "rb")
        self.pid: int | None = None  # the pool sets it from the worker's READY message
        self.returncode: int | None = None

        request_fds = [stdin_read_fd, stdout_write_fd, STDERR_FD, exit_code_write_fd]
        socket.send_fds(ensure_running(), [b"."], request_fds)
        for fd in (stdin_read_fd, stdout_write_fd, exit_code_write_fd):
            os.close(fd)
        _, environment = build_module_command(__name__)
        config = {"index": index, "environment": environment, "directory": str(Path.cwd())}
        with contextlib.suppress(OSError):  # `wait` reports a worker that has already exited
            self.stdin.write(json.dumps(config).encode() + b"\n")
            self.stdin.flush()

    def poll(self) -> int | None:
        return self.returncode

    def wait(self) -> int:
        """Block until the worker exits, and return its exit code, or 1 if the server has exited."""
        self.returncode = int(self._exit_code_pipe.read() or 1)
        return self.returncode

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            if self.pid and self.returncode is None:
                os.kill(self.pid, signal.SIGKILL)
            self.stdin.close()  # stops a worker whose pid is not yet known

    def __exit__(self, *exception: object) -> None:
        for pipe in (self._exit_code_pipe, self.stdout, self.stdin):
            pipe.close()


def ensure_running() -> socket.socket:
    """Start the fork server unless it is running, and return the socket for its requests."""
    command, environment = build_module_command(__name__)
    python_path = environment["PYTHONPATH"]
    with _servers_lock:
        server = _servers.get(python_path)
        if server is None or server.process.poll() is not None:
            client_socket, server_socket = socket.socketpair()
            with server_socket:
                process = subprocess.Popen(command, stdin=server_socket.fileno(), env=environment)
            server = _servers[python_path] = _Server(process, client_socket)
        return server.request_socket


def run_server() -> NoReturn:
    """Import the workers' libraries, then fork a worker for each request until the client exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the client handles Ctrl-C
    with freeze_gc():
        worker.import_libraries()
    request_socket = socket.socket(fileno=STDIN_FD)
    exit_code_fds: set[int] = set()  # of all live workers; each new worker must close them
    exit_code_fds_lock = threading.Lock()

    def report_exit_code(pid: int, exit_code_fd: int) -> None:
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with (
            exit_code_fds_lock,
            contextlib.suppress(OSError),
            os.fdopen(exit_code_fd, "wb") as pipe,
        ):
            exit_code_fds.remove(exit_code_fd)
            pipe.write(b"%d" % exit_code)

    while request_fds := socket.recv_fds(request_socket, 1, FDS_PER_REQUEST)[1]:
        *stdio_fds, exit_code_fd = request_fds
        # The other threads only wait for children, so Python's warning about forking a
        # multi-threaded process does not apply.
        ignore_fork_warning = warnings.catch_warnings(action="ignore", category=DeprecationWarning)
        with exit_code_fds_lock, ignore_fork_warning:
            exit_code_fds.add(exit_code_fd)
            pid = os.fork()
        if pid == 0:
            _run_forked_worker(stdio_fds, exit_code_fds)
        for fd in stdio_fds:
            os.close(fd)
        threading.Thread(target=report_exit_code, args=(pid, exit_code_fd), daemon=True).start()
    os._exit(0)  # there is no state to save, and torch is slow to shut down


def _run_forked_worker(stdio_fds: list[int], exit_code_fds: set[int]) -> NoReturn:
    """Adopt the client's streams, environment and working directory, and run the worker loop."""
    for target_fd, fd in enumerate(stdio_fds):
        os.dup2(fd, target_fd)
    for fd in (*stdio_fds, *exit_code_fds):
        os.close(fd)
    # The read is unbuffered, so that it does not consume the messages that follow.
    config = json.loads(os.fdopen(STDIN_FD, "rb", buffering=0, closefd=False).readline())
    os.environ.clear()
    os.environ.update(config["environment"])
    os.chdir(config["directory"])
    worker.run_worker(WorkerType.TORCH, config["index"])


if __name__ == "__main__":
    run_server()
