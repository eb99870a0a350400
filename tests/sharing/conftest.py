from tests.durable.deployment import deployment
from tests.sharing.tally import short_steps, tally

__all__ = ["deployment", "short_steps", "tally"]
