"""When a failed call is tried again, and what is raised when it is not."""

import math
import random
import re
import time
from collections.abc import Callable

import grpc
from grpc import StatusCode

from graphkiln.errors import CompileError, CredentialsError, ServerUnavailableError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
HEALTH_TIMEOUT = 1.0
_PUSHBACK = "grpc-retry-pushback-ms"


def _read_pushback(text: str | bytes) -> float | None:
    """In seconds. By gRPC's rules, one that is negative or no 32-bit number forbids a retry."""
    return int(text) / 1000 if re.fullmatch("[0-9]{1,10}", str(text)) and int(text) < 2**31 else None


class Retries:
    """For one call. A busy server is tried for `timeout` seconds, and one that is away for `patience` seconds
    after the first failure. Those start anew once the server has been back, as `is_there` tells."""

    def __init__(self, timeout: float, patience: float, is_there: Callable[[], bool] = lambda: False) -> None:
        self._is_there = is_there
        self._back_at: float | None = None  # Set if the server was there when this try began.
        self._timeout = timeout
        self._patience = patience
        self._deadline = time.monotonic() + timeout
        self._give_up_at = math.inf
        self._pause = _FIRST_PAUSE
        self._has_spare_try = False

    @classmethod
    def in_a_hurry(cls, timeout: float) -> "Retries":
        """Waits for no server that is away. A second try comes at once, since a proxy may have another
        replica in place of one that has just died."""
        retries = cls(timeout, patience=0)
        retries._has_spare_try = True
        return retries

    @property
    def time_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def wait_or_raise(self, error: grpc.RpcError, server: str, uses_tls: bool) -> None:
        code, cause, now = error.code(), error.details() or error.code().name, time.monotonic()
        trailers = {item.key: item.value for item in error.trailing_metadata() or ()}
        pushback = _read_pushback(trailers.get(_PUSHBACK, "0"))
        is_reset = (
            code in (StatusCode.INTERNAL, StatusCode.UNKNOWN) and "graphkiln-request-id" not in trailers
        )
        # The job's own random state is not ours to draw from.
        jitter = random.SystemRandom().uniform(1, 2)
        pause = jitter * max(self._pause, pushback or 0)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

        if code == StatusCode.DEADLINE_EXCEEDED:
            raise ServerUnavailableError(f"{server} did not answer within {self._timeout:g} s") from None
        if code in (StatusCode.UNAUTHENTICATED, StatusCode.PERMISSION_DENIED):
            raise CredentialsError(f"{server}: {cause}") from None
        if pushback is None and code == StatusCode.UNAVAILABLE:
            raise ServerUnavailableError(f"{server}: {cause}") from None
        if pushback is None:
            raise CompileError(cause) from None
        if _PUSHBACK in trailers:
            self._give_up_at = math.inf
            if now + pause >= self._deadline:
                raise ServerUnavailableError(f"{server} was busy for {self._timeout:g} s: {cause}") from None
        elif is_reset or code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):
            if self._has_spare_try and self.time_left:
                self._has_spare_try = False
                return
            if self._has_left_again(now):
                self._give_up_at = math.inf
            self._give_up_at = min(self._give_up_at, now + self._patience, self._deadline)
            if now >= self._give_up_at:
                how = f"tried for {self._patience:g} s, {'over' if uses_tls else 'without'} TLS"
                raise ServerUnavailableError(f"cannot use {server} ({how}): {cause}") from None
        else:
            raise CompileError(cause) from None
        time.sleep(min(pause, self._give_up_at - now))
        self._back_at = time.monotonic() if self._give_up_at < self._deadline and self._is_there() else None

    def _has_left_again(self, now: float) -> bool:
        """A server that stays there and breaks each try off at once earns no more time."""
        if self._back_at is None:
            return False
        return now - self._back_at >= min(HEALTH_TIMEOUT, self._patience) or not self._is_there()
