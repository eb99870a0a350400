"""What release 0.1.0 recorded: values under a call's name and its count in the whole job."""

from arcp.runtime.rules.fingerprints import digest
from arcp.runtime.rules.recording import ASK, STEP


class Legacy:
    """Each name serves one call. Once that call has an entry of its own, the name is `used`."""

    def __init__(self, memos: dict[str, bytes], questions: list[str], used: set[str]) -> None:
        kinds = (f"{STEP}_", f"{ASK}_")
        self._values = {
            name: data
            for name, data in memos.items()
            if name.startswith(kinds) and name not in used
        }
        self._questions = set(questions) - used
        self._used = used
        self._counts: dict[str, int] = {}
        self._skipped_a_step = any(name.startswith(STEP) for name in used)
        for name in used:
            self._count_past(name)

    @property
    def remains(self) -> bool:
        """Whether the job had come further than this attempt has."""
        return bool(self._values or self._questions)

    def name(self, kind: str, what: bytes, *, in_step: bool) -> str:
        stem = f"{kind}_{digest(what)}"
        name = self._next(stem)
        # An earlier answer to these words may have gone to a step that this attempt has skipped.
        if kind == ASK and in_step and self._skipped_a_step:
            name = min((id for id in self._questions if id.startswith(stem)), default=name)
        self._used.add(name)
        self._questions.discard(name)
        self._count_past(name)
        return name

    def _count_past(self, name: str) -> None:
        """A lower count was a skipped step's question, whose id and answer must serve no other."""
        stem, _, count = name.rpartition("_")
        if stem.startswith(ASK):
            self._counts[stem] = max(self._counts.get(stem, 1), int(count))

    def _next(self, stem: str) -> str:
        count = self._counts.get(stem, 1)
        while f"{stem}_{count}" in self._used:
            count += 1
        self._counts[stem] = count
        return f"{stem}_{count}"

    def take(self, name: str) -> bytes | None:
        data = self._values.pop(name, None)
        self._skipped_a_step |= data is not None and name.startswith(STEP)
        return data

    def used_up(self) -> None:
        """The agent has come to rest, so what is left belonged to calls that it makes no more."""
        self._questions.clear()
        self._values.clear()
