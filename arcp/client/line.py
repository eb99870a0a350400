"""The parts that serve one session of the protocol, through all its links."""

from dataclasses import dataclass

from arcp.client.channel import Channel, Options
from arcp.client.compat.attribution import Attribution
from arcp.client.compat.tracker import Tracker
from arcp.client.exchange import Exchange
from arcp.client.pending import PendingTable
from arcp.client.reader import Reader
from arcp.client.recovery import Recovery
from arcp.client.tokens import Tokens
from arcp.wire import dialects


@dataclass(frozen=True, slots=True)
class Line:
    channel: Channel
    exchange: Exchange
    reader: Reader
    attribution: Attribution
    tracker: Tracker


async def open_line(options: Options) -> Line:
    """Build the parts, each from those before it, and shake hands."""
    first_dialect = dialects.CHOICES[options.dialect][0]
    exchange = Exchange(PendingTable(), first_dialect, options.request_timeout)
    attribution = Attribution(exchange)
    tracker = Tracker(exchange, attribution)
    tokens = Tokens(options.token, exchange, reconnects=bool(options.reconnect))
    reader = Reader(exchange, tokens, attribution, tracker)
    recovery = Recovery(exchange, reader, tracker)
    channel = Channel(options, exchange, reader, recovery, tokens)
    await channel.open()
    return Line(channel, exchange, reader, attribution, tracker)
