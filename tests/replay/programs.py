"""Seeded programs as trees, and the smaller trees that one can be shrunk to."""

import random
from dataclasses import dataclass, replace

CALLS = ("step", "ask", "child", "receive", "sleep")
OUTPUT = ("say", "log", "spend", "write")
SEQUENTIAL = ("nested", "loop", "finally")
CONCURRENT = ("gather", "together", "race", "as_completed", "pool", "background")
TIMED = ("timeout", "wait_for")
# With one of these, or with `TIMED`, a program's course is not fixed by its calls' outcomes.
UNSTEADY = ("dawdle", "fresh argument")
FEATURES = frozenset(CALLS + OUTPUT + SEQUENTIAL + CONCURRENT + TIMED + UNSTEADY)

TICK = 1 / 64  # Times are sums of this, so that things often happen at the same instant.
ROUNDS = 2
ITEMS = 3


@dataclass(frozen=True)
class Node:
    """A statement. Ids rise in the order of the source, and stay as they are in a shrunk tree."""

    kind: str
    id: int
    style: str = ""
    name: str = ""
    ticks: int = 0
    flags: frozenset[str] = frozenset()
    branches: tuple[tuple["Node", ...], ...] = ()
    then: tuple["Node", ...] = ()  # This acts on what the statement decided.


def walk(block):
    for node in block:
        yield node
        for inner in (*node.branches, node.then):
            yield from walk(inner)


def uses(block, *features):
    return any(node.kind in features or node.flags & set(features) for node in walk(block))


def most(block, *kinds):
    """How many such calls it can make, leaving out those of a step's later tries."""
    total = 0
    for node in block:
        inside = sum(most(inner, *kinds) for inner in (*node.branches, node.then))
        total += (node.kind in kinds) + {"loop": ROUNDS, "pool": ITEMS}.get(node.kind, 1) * inside
    return total


def generate(seed, features):
    """Each program has only some of the features, so that those meet each other often."""
    chance = random.Random(seed)
    if chance.random() < 0.6:
        features = features - {*TIMED, *UNSTEADY}
    # The work grows with the square of a program's length, so most are short.
    longest = chance.choice((6, 8, 8, 10, 16))
    while True:
        chosen = {feature for feature in sorted(features) if chance.random() < 0.6}
        program = _Generator(chance, chosen | {"step"}).block(0, frozenset(), least=2)
        if any(node.branches for node in program) and 3 <= most(program, *CALLS) <= longest:
            return program


class _Generator:
    def __init__(self, chance, features):
        self.chance = chance
        self.features = features
        self.last_id = 0

    def block(self, depth, banned, least=1):
        length = self.chance.randint(least, least + (2 if depth == 0 else 1))
        block = [self.statement(depth, banned) for _ in range(length)]
        if not uses(block, *CALLS):
            block.append(self.call(self.pick(CALLS, banned)))
        return tuple(block)

    def pick(self, kinds, banned):
        allowed = [kind for kind in kinds if kind in self.features - banned]
        return self.chance.choice(allowed) if allowed else "step"

    def some(self, **odds):
        return frozenset(flag for flag, odd in odds.items() if self.chance.random() < odd)

    def node(self, kind, *styles, **fields):
        self.last_id += 1
        style = self.chance.choice(styles) if styles else ""
        return Node(kind, self.last_id, style, **fields)

    def statement(self, depth, banned):
        roll = self.chance.random()
        if self.last_id < 14 and roll < (0.6, 0.3, 0.15, 0)[depth]:
            kind = self.pick(SEQUENTIAL + CONCURRENT + TIMED + ("nested", "race"), banned)
        else:
            kind = self.pick((*OUTPUT, "say") if roll > 0.72 else (*CALLS, "step"), banned)
        if kind in CALLS:
            return self.call(kind)
        if kind == "say":
            return self.node(kind, "own", "own", "equal", "fresh")
        if kind in OUTPUT:
            return self.node(kind, "own", "equal")
        return self.compound(kind, depth + 1, banned)

    def call(self, kind):
        flags = self.some(dawdle=0.4) & self.features
        ticks = self.chance.choice((1, 2, 4, 8))
        if kind == "step":
            flags |= self.some(flaky=0.25, retry=0.15)
            if "fresh argument" in self.features and self.chance.random() < 0.15:
                flags |= {"fresh argument"}
            name = self.chance.choice("aab")
            return self.node(kind, "args", "lambda", "lambda", "partial", name=name, flags=flags)
        if kind == "sleep":
            return self.node(kind, ticks=ticks, flags=flags)
        if kind == "child":
            return self.node(kind, "own", "own", "equal", flags=flags | self.some(flaky=0.2))
        if kind == "receive":
            ticks = self.chance.choice((0, ticks))
        flags |= self.some(deadline=0.35)
        return self.node(kind, "own", "equal", ticks=ticks, flags=flags)

    def compound(self, kind, depth, banned):
        styles = {
            "nested": ("args", "lambda"),
            "gather": ("gather", "group"),
            "race": ("cancel", "cancel and wait", "let finish"),
            "pool": ("queue", "semaphore"),
            "background": ("cancel", "await"),
        }
        node = self.node(
            kind,
            *styles.get(kind, ()),
            name=self.chance.choice("ab"),
            ticks=self.chance.choice((1, 2, 4, 8, 16)),
            flags=self.some(flaky=0.2, retry=0.15) if kind == "nested" else frozenset(),
        )
        # A stream has one order, so only code that runs once, alone and to its end writes to it.
        if kind in CONCURRENT + TIMED or node.flags:
            banned |= {"write"}
        if kind == "nested":
            banned |= {"receive"}
        count = 1
        if kind in ("gather", "together", "race", "as_completed"):
            count = self.chance.choice((2, 2, 3))
        if kind in ("together", "wait_for"):
            # A message in a `gather` that is cancelled is lost by the program, not the runtime.
            kinds = ("step", "ask", "sleep") + (("receive",) if kind == "wait_for" else ())
            branches = tuple((self.call(self.pick(kinds, banned)),) for _ in range(count))
        else:
            branches = tuple(self.block(depth, banned) for _ in range(count))
        decides = kind in ("race", "as_completed", "background", "finally", *TIMED)
        then = self.block(3, banned) if decides else ()
        return replace(node, branches=branches, then=then)


def smaller(block):
    """Every block that is one cut simpler."""
    for index, node in enumerate(block):
        before, after = block[:index], block[index + 1 :]
        yield before + after
        for inner in (*node.branches, node.then):
            if inner:
                yield before + inner + after
    for index, node in enumerate(block):
        for simpler in _simpler(node):
            yield (*block[:index], simpler, *block[index + 1 :])


def _simpler(node):
    for flag in sorted(node.flags):
        yield replace(node, flags=node.flags - {flag})
    for index, branch in enumerate(node.branches):
        before, after = node.branches[:index], node.branches[index + 1 :]
        if len(node.branches) > 2:
            yield replace(node, branches=before + after)
        for block in smaller(branch):
            if uses(block, *CALLS) or (block and node.kind in SEQUENTIAL):
                yield replace(node, branches=(*before, block, *after))
    for block in smaller(node.then):
        yield replace(node, then=block)
