"""Ways to break the replay on purpose, each of which the generated agents must notice."""

from arcp.runtime.calls.makers import Makers
from arcp.runtime.calls.scope import Scope
from arcp.runtime.rules.recording import CANCEL


def without_fingerprints(patch):
    """A call is its name and its count."""
    make = Makers.make
    patch.setattr(Makers, "make", lambda self, kind, name, *_, **__: make(self, kind, name))
    patch.setattr(Makers, "_require_order", lambda *_: None)


def without_order(patch):
    """A recorded outcome is handed over as soon as its call is made."""
    recall = Scope.recall

    async def recall_at_once(self, call):
        self._script = None
        end = self._recorder.past.ends.get(call.id)
        if end is None or end.what == CANCEL:
            return await recall(self, call)
        self._handed(call, end)
        return end

    patch.setattr(Scope, "recall", recall_at_once)


def without_scopes(patch):
    """The calls inside a step count as the agent's own."""
    patch.setattr(Makers, "scope", lambda self: self._root)


MUTATIONS = (without_fingerprints, without_order, without_scopes)
