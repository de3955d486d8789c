"""When each call of a step waits for its backward pass, and so holds what it has saved. Times are the numbers
of the step's moments."""


class Waits:
    def __init__(self) -> None:
        self._ended: list[list[range]] = []  # By call.
        self._starts: dict[int, int] = {}
        self._pending: set[int] = set()  # Those that may have a backward pass yet.
        self._late: set[int] = set()  # Of those, the ones whose graphs are known to return late.
        self._last_late_return = -1

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    @property
    def has_waiting(self) -> bool:
        return bool(self._starts)

    def expect_late_return(self) -> bool:
        """One that a later such call has overtaken is only left in some variable of the job."""
        return max(self._late, default=-1) > self._last_late_return

    def add(self, returns_late: bool) -> None:
        self._pending.add(call := len(self._ended))
        self._ended.append([])
        if returns_late:
            self._late.add(call)

    def begin(self, call: int, now: int) -> None:
        self._starts[call] = now

    def end(self, call: int, now: int) -> None:
        if (start := self._starts.pop(call, None)) is not None:
            self._ended[call].append(range(start, now))

    def note_return(self, call: int, now: int, is_retained: bool) -> None:
        if call in self._late:
            self._last_late_return = max(self._last_late_return, call)
        self.release(call, now)
        if is_retained:
            self._pending.add(call)
            self.begin(call, now)

    def release(self, call: int, now: int) -> None:
        self.end(call, now)
        self._pending.discard(call)
        self._late.discard(call)

    def until(self, now: int) -> list[list[range]]:
        """By call."""
        for call in self._starts.copy():
            self.end(call, now)
        return [each.copy() for each in self._ended]
