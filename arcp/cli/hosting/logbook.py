"""The runtime's log on stderr, as text or as JSON lines."""

import json
import logging
from datetime import UTC, datetime

from arcp.cli import text

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        # Further lines are indented, so that a caller's text cannot pass for a record.
        return text.safe(super().format(record)).replace("\n", "\n  ")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        } | {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


def start(level: str | None, format: str | None) -> None:
    """An app that has set up logging keeps its handlers, unless a format is asked for."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler], force=format is not None)
    if level is not None:
        logging.getLogger().setLevel(level.upper())
        # At debug level websockets logs each frame, and the hello frame holds a token.
        logging.getLogger("websockets").setLevel(max(logging.INFO, logging.getLogger().level))
