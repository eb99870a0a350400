"""When a step that fails is tried again."""

import random
from dataclasses import KW_ONLY, dataclass

from arcp.errors import InvalidRequest
from arcp.units import Duration, seconds

_Kinds = type[Exception] | tuple[type[Exception], ...]


@dataclass(frozen=True, slots=True)
class Retry:
    """For `ctx.step(..., retry=)`: up to `attempts` tries in all, while it raises one of `on`.

    The first pause is `delay`, and each next one `factor` times as long, up to `max_delay`. Jitter
    takes up to half off each. In a durable agent a pause is a `ctx.sleep`.
    """

    attempts: int
    _: KW_ONLY
    delay: Duration = 1
    factor: float = 2
    max_delay: Duration = 60
    on: _Kinds = Exception

    def __post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise InvalidRequest(f"a Retry's attempts must be 1 or more, not {self.attempts!r}")
        seconds(self.delay, "a Retry's delay", zero=True)
        seconds(self.max_delay, "a Retry's max_delay", zero=True)
        if type(self.factor) not in (int, float) or not self.factor >= 1:
            raise InvalidRequest(f"a Retry's factor must be 1 or more, not {self.factor!r}")
        kinds = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise InvalidRequest(
                f"a Retry's on must be an exception class or a tuple of them, not {self.on!r}"
            )


def pause_after(retry: Retry, tries: int) -> float:
    longest = seconds(retry.max_delay, "max_delay", zero=True)
    try:
        full = seconds(retry.delay, "delay", zero=True) * float(retry.factor) ** (tries - 1)
    except OverflowError:
        full = longest
    # The system's source leaves the sequence of a program that has seeded `random` alone.
    return min(full, longest) * random.SystemRandom().uniform(0.5, 1)
