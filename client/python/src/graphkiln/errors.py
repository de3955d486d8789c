"""What the package raises."""

from graphkiln.v1.ranks_pb2 import Verdict


class Error(Exception):
    """The base of the others."""


class CompileError(Error):
    """The server refused a request, or failed on it. The text is the server's own."""


class MemoryBudgetError(CompileError):
    """No plan keeps a training step inside its memory_budget. It is known to need `needed_bytes`."""

    def __init__(self, message: str, needed_bytes: int = 0) -> None:
        super().__init__(message)
        self.needed_bytes = needed_bytes


class CredentialsError(Error):
    """A token or certificate cannot be read, or the server does not accept it for this call."""


class ServerUnavailableError(Error):
    """No server answered in time, or none could be started."""


class CollectiveMismatchError(Error):
    """The ranks of this job would hang, or exchange data that does not fit."""

    def __init__(self, message: str, verdict: Verdict | None = None) -> None:
        super().__init__(message)
        self.verdict = verdict
