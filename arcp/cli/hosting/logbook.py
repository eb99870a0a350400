"""The runtime's log on stderr, as text or as JSON lines."""

import json
import logging
from datetime import UTC, datetime

from arcp.cli import text
from arcp.secrecy import with_masked_urls

_OUR_LOGGERS = ("arcp.audit", "arcp.client", "arcp.runtime", "arcp.stdio", "arcp.websocket")
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
# At debug level these log frames or headers, which hold tokens and cookies.
_WIRE_LOGGERS = ("websockets", "httpcore", "httpcore2", "hpack")
# These quote whole URLs. The app's own records are left as it wrote them.
_URL_LOGGERS = ("arcp", "httpx", "httpx2", "mcp", "urllib3")


def _mask_urls(record: logging.LogRecord) -> bool:
    if record.name.partition(".")[0] in _URL_LOGGERS:
        if (shown := with_masked_urls(message := record.getMessage())) != message:
            record.msg, record.args = shown, ()
        if record.exc_info:
            record.exc_text = with_masked_urls(logging.Formatter().formatException(record.exc_info))
    return True


class _LastingLogger(logging.Logger):
    """By default `dictConfig` and `fileConfig` disable every logger that exists.

    The app may call them at any time, as Alembic does in each migration.
    """

    disabled = property(lambda self: False, lambda self, value: None)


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
            fields["exception"] = record.exc_text or self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


def start(level: str | None, format: str | None) -> None:
    """An app that has set up logging keeps its handlers, unless a format is asked for."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler], force=format is not None)
    for ours in map(logging.getLogger, _OUR_LOGGERS):
        ours.disabled = False
        if type(ours) is logging.Logger:
            ours.__class__ = _LastingLogger
    if level is not None:
        logging.getLogger().setLevel(level.upper())
    for name in _WIRE_LOGGERS:
        if level is not None or not logging.getLogger(name).level:
            logging.getLogger(name).setLevel(max(logging.INFO, logging.getLogger().level))
    for one in logging.getLogger().handlers:
        one.addFilter(_mask_urls)
