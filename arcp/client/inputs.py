"""Reading a job's input back."""

from arcp.client.exchange import Exchange
from arcp.errors import InternalError
from arcp.wire import features, teams


async def fetch(exchange: Exchange, job_id: str) -> bytes:
    """Its JSON, which comes in pieces."""
    exchange.require(features.TEAMS, "reading a job's input")
    data = bytearray()
    while True:
        piece: teams.InputData = await exchange.call(teams.FetchInput(len(data)), job_id)
        data += piece.data
        if len(data) >= piece.size:
            return bytes(data)
        if not piece.data:
            raise InternalError("the runtime sent only a part of the input", retryable=False)
