"""Events as lines for a person, and as JSON for a program."""

from decimal import Decimal
from typing import Any

import msgspec

from arcp import events
from arcp.cli import text
from arcp.cli.display import amounts
from arcp.cli.display.output import Line

_LEVEL_STYLES = {"warn": "yellow", "error": "red", "critical": "bold red", "info": "blue"}
_LONGEST_VALUE = 200
INDENT = 18  # An event's time and label take so many columns.


def line(event: events.Event, wording: str | None = None) -> Line:
    label, style, body = _describe(event)
    body = wording or body
    # Further lines are indented, so that an agent's text cannot pass for a line of ours.
    body = body.rstrip("\r\n").replace("\n", "\n" + " " * INDENT)
    return [*lead(event, label, style), (body, "")]


def lead(event: events.Event, label: str, style: str) -> Line:
    when = event.ts.astimezone().strftime("%H:%M:%S") if event.ts else "--:--:--"
    return [(f"{when} ", "dim"), (f"{text.one_line(label):8} ", style)]


def heading(event: events.Event) -> str:
    """The start of the event's line, up to its body."""
    return "".join(part for part, _ in line(event)[:-1])


def fields(event: events.Event) -> dict[str, Any]:
    found = {"kind": event.kind} | msgspec.structs.asdict(event)
    if isinstance(event, events.ResultChunk):
        # `encoding` says how the piece travelled, and programs rely on it and on `data`.
        found["data_encoding"] = "base64"
    return found


def is_detail(event: events.Event) -> bool:
    """Whether it is too frequent or too dry to show unasked."""
    if isinstance(event, events.Log):
        return event.level in ("trace", "debug")
    usual = events.Thought | events.Status | events.ArtifactRef | events.Delegate | events.Withdrawn
    return not isinstance(event, usual | events.Answered | events.Received)


def _describe(event: events.Event) -> tuple[str, str, str]:
    match event:
        case events.Log():
            return event.level, _LEVEL_STYLES.get(event.level, "dim"), event.message
        case events.Thought():
            return "thought", "magenta", event.text
        case events.Status():
            return "status", "cyan", _joined(event.phase, event.message, by=": ")
        case events.Progress():
            done = amounts.progress(event.current, event.total, event.units)
            return "progress", "cyan", _joined(done, event.message, by="  ")
        case events.Metric() if event.name.startswith("cost."):
            amount = amounts.money(Decimal(str(event.value)))
            return "metric", "cyan", _joined(event.name, amount, event.unit)
        case events.Metric():
            return "metric", "cyan", _joined(event.name, str(event.value), event.unit)
        case events.ToolCall():
            return "call", "dim", _joined(event.tool, _brief(event.args))
        case events.ToolResult() if event.error is not None:
            return "failed", "red", _brief(event.error)
        case events.ToolResult():
            return "returned", "dim", _brief(event.result)
        case events.ArtifactRef():
            size = None if event.byte_size is None else amounts.size(event.byte_size)
            return (
                "artifact",
                "green",
                _joined(event.uri, event.content_type, size, event.name, by="  "),
            )
        case events.Delegate():
            return "delegate", "green", _joined(event.agent, event.child_job_id)
        case events.ResultChunk():
            return "chunk", "dim", amounts.size(len(event.data))
        case events.InputRequired() if event.approvers:
            return "question", "yellow", f"for {text.alternatives(event.approvers)}: {event.prompt}"
        case events.InputRequired():
            return "question", "yellow", event.prompt
        case events.Answered():
            # A value that is kept from the caller cannot be told from null.
            value = None if event.value is None else _brief(event.value)
            return (
                "answered",
                "green",
                _joined(f"by {text.literal(event.by or 'someone')}", value, by=": "),
            )
        case events.Received():
            return "message", "green", "received" if event.value is None else _brief(event.value)
        case events.Withdrawn():
            return "question", "dim", f"{event.request_id} is withdrawn"
        case events.Text():
            return "text", "", event.text
        case events.Rewind() if event.keep:
            return "rewind", "yellow", f"the text after character {event.keep:,} is taken back"
        case events.Rewind():
            return "rewind", "yellow", "all the text so far is taken back"
        case _:
            return event.kind, "dim", _brief(event.body)


def _joined(*parts: str | None, by: str = " ") -> str:
    return by.join(part for part in parts if part)


def _brief(value: Any) -> str:
    shown = text.json(value)
    return shown if len(shown) <= _LONGEST_VALUE else shown[:_LONGEST_VALUE] + "…"
