"""One quiet line for the events of each model call, kept out of text that is being streamed."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from arcp import events
from arcp import lease as leases
from arcp.cli import text
from arcp.cli.display import amounts, narration
from arcp.cli.display.output import Line
from arcp.errors import InvalidRequest

_MOST_HELD = 1000


class ModelCalls:
    """Give it every event of one job, in order. Its lines go to `show`."""

    def __init__(self, show: Callable[[Line], None]) -> None:
        self._show = show
        self._open: dict[str, events.ToolCall] = {}
        self._amid_text: set[str] = set()  # Text has come since these open calls began.
        self._held: list[Line] = []
        self._covered: list[str] = []  # The latest line says what these metrics are about to.
        self._count = self._read = self._written = 0
        self._cost = Decimal(0)

    def absorb(self, event: events.Event) -> bool:
        """Whether the event is dealt with, and needs no line of its own."""
        covered, self._covered = self._covered, []
        match event:
            case events.Text() | events.ResultChunk():
                self._amid_text.update(self._open)
            case events.ToolCall(tool="model.use"):
                self._open[event.call_id] = event
                return not _is_only_a_check(event)
            case events.ToolResult() if event.call_id in self._open:
                return self._end(self._open.pop(event.call_id), event)
            case events.Metric() if covered[:1] == [event.name]:
                self._covered = covered[1:]
                return True
            case events.Metric(name="cost.inference", dimensions={"model": model, "basis": basis}):
                self._add(event, [model, self._charge(event.value, basis)])
                self._covered = ["cost.budget.remaining"]
                return True
            case events.Status(phase="retrying"):
                self._give_up_on_open_calls()
        return False

    def release(self) -> None:
        """Show the lines that have waited for the text. Call it before any other line."""
        held, self._held = self._held, []
        for line in held:
            self._show(line)

    def finish(self) -> None:
        """No more events will be read. A second call shows nothing."""
        self._give_up_on_open_calls()
        self.release()
        if self._count > 1:
            sums = _tokens({"input_tokens": self._read, "output_tokens": self._written})
            cost = f"USD {amounts.money(self._cost)}" if self._cost else ""
            body = "  ".join(filter(None, (f"{self._count:,} model calls", sums, cost)))
            self._show([(f"{'total':>14}".ljust(narration.INDENT) + body, "dim")])
        self._count = 0

    def _end(self, call: events.ToolCall, end: events.ToolResult) -> bool:
        result, is_check = _fields(end.result), _is_only_a_check(call)
        model = _fields(call.args).get("target") or result.get("model")
        if end.error is not None:
            self._add(end, [model, _fields(end.error).get("message") or "failed"], "red")
        elif not is_check:
            self._count += 1
            self._read += _count(result, "input_tokens")
            self._written += _count(result, "output_tokens")
            took = call.ts and end.ts and amounts.duration((end.ts - call.ts).total_seconds())
            cost = self._charge(result.get("cost"), result.get("basis"))
            self._add(end, [model, _tokens(result), cost, took])
            if cost:
                self._covered = ["cost.inference", "cost.budget.remaining"]
        self._amid_text.discard(call.call_id)
        return end.error is not None or not is_check

    def _give_up_on_open_calls(self) -> None:
        for call in self._open.values():
            if not _is_only_a_check(call):
                self._add(call, [_fields(call.args).get("target"), "no answer in the log"])
        self._open.clear()
        self._amid_text.clear()

    def _charge(self, amount: Any, basis: Any) -> str:
        try:
            cost = leases.cost(amount)
        except InvalidRequest:  # The call has no price.
            return ""
        self._cost = leases.EXACT.add(self._cost, cost)
        return f"USD {amounts.money(cost)}" + (" (estimate)" if basis == "estimate" else "")

    def _add(self, event: events.Event, parts: list[Any], style: str = "dim") -> None:
        body = "  ".join(text.one_line(part) for part in parts if part)
        self._held.append([*narration.lead(event, "model", style), (body, style)])
        # A call ends before its agent has passed on the last words, so text is likely to go on.
        if not self._amid_text or len(self._held) >= _MOST_HELD:
            self.release()


def _is_only_a_check(call: events.ToolCall) -> bool:
    """`ctx.authorize` logs this, and so does a call that the lease refuses."""
    return _fields(call.args).keys() <= {"target"}


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _count(usage: dict[str, Any], name: str) -> int:
    return count if type(count := usage.get(name)) is int else 0


def _tokens(usage: dict[str, Any]) -> str:
    read, written = _count(usage, "input_tokens"), _count(usage, "output_tokens")
    cached = f" ({count:,} cached)" if (count := _count(usage, "cache_read_tokens")) else ""
    return f"{read:,} in{cached}, {written:,} out" if read or written else ""
