"""A program's tree as the Python that is run, and that a failure prints.

Each call has a label, which says where it is in the program, such as `2.1.5.b.7.=late.9`. A number
is a statement or a loop's round, a letter is one of several tasks, and `=` is a decision that the
code acts on. `w` is the run's `Witness`, which the runtime knows nothing of.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

from tests.replay.programs import CALLS, CONCURRENT, ITEMS, OUTPUT, ROUNDS, TICK, uses

TRIES = 3
LAST_MESSAGE = "end"


@dataclass(frozen=True)
class Place:
    label: str = ""
    scope: int = 0  # This is the id of the enclosing step.
    task: tuple = ()  # The scope's own task is `()`.
    repeated: bool = False  # The code is in a loop of its scope.
    many_tasks: bool = False
    timed: bool = False

    def at(self, part):
        return replace(self, label=f"{self.label}.{part}".lstrip("."))

    def in_task(self, node, part):
        many = self.many_tasks or self.repeated or node.kind == "pool"
        return replace(self.at(part), task=(node.id, part), many_tasks=many)

    @property
    def text(self):
        return f'f"{self.label}"' if "{" in self.label else f'"{self.label}"'


def render(program, *, blocking=False):
    writer = _Writer(program)
    writer.agent()  # This pass finds out which tasks make equal calls.
    source = "\n".join(writer.agent()) + "\n"
    if blocking:
        source = source.replace("async def", "def").replace("await ", "")
        source = source.replace("w.see(", "w.see_blocking(").replace(", ctx.", ", lambda: ctx.")
        for name in ("effect", "flaky", "child"):
            source = source.replace(f"w.{name}", f"w.{name}_blocking")
    return source


def _indent(lines):
    return [f"    {line}" for line in lines or ["pass"]]


class _Writer:
    def __init__(self, program):
        self.program = program
        self.callers = defaultdict(set)
        # Equal sleeps and receives have no key, so in these scopes tasks must keep their order.
        self.ordered_scopes = set()

    def agent(self):
        lines = ["w = begin(ctx)", *self.block(self.program, Place())]
        if uses(self.program, "receive"):
            self.note_wait(Place(), "receive")
            lines += [
                "for n in itertools.count():",
                f'    if await w.see(f"99.{{n}}", ctx.receive()) == "{LAST_MESSAGE}":',
                "        break",
            ]
        return ["async def agent(_, ctx):", *_indent([*lines, "w.end()"])]

    def block(self, block, place):
        return [line for node in block for line in self.statement(node, place.at(node.id))]

    def statement(self, node, place):
        if node.kind in OUTPUT:
            return [f"await {self.output(node, place)}"]
        if node.kind not in CALLS:
            return getattr(self, f"write_{node.kind}")(node, place)
        lines = [f"await w.see({place.text}, {self.call(node, place)})"]
        # A timeout that fires between two calls is a reading of the clock, which leaves no record.
        if "dawdle" in node.flags and not place.timed and place.scope not in self.ordered_scopes:
            lines.insert(0, f"await asyncio.sleep(w.delay({place.text}))")
        return lines

    def output(self, node, place):
        content = f'w.{node.kind}({place.text}, "{node.style}")'
        if node.kind == "spend":
            return f'ctx.metric({content}, 1, "USD")'
        return f"ctx.{node.kind}({content})"

    # Calls

    def key(self, place, *identity):
        """Only equal calls from several tasks get a key, and the scope's own task needs none."""
        tasks = self.callers[place.scope, *identity]
        tasks.add(place.task)
        needed = place.task and (place.many_tasks or len(tasks) > 1)
        return f", key={place.text}" if needed else ""

    def note_wait(self, place, *identity):
        tasks = self.callers[place.scope, *identity]
        tasks.add(place.task)
        if place.many_tasks or len(tasks) > 1:
            self.ordered_scopes.add(place.scope)

    def call(self, node, place):
        seconds = node.ticks * TICK
        deadline = f"timeout={seconds}" if "deadline" in node.flags else ""
        if node.kind == "step":
            return self.step(node, place, "w.flaky" if "flaky" in node.flags else "w.effect")
        if node.kind == "sleep":
            self.note_wait(place, "sleep", node.ticks)
            return f"ctx.sleep({seconds})"
        if node.kind == "receive":
            self.note_wait(place, "receive")
            return f"ctx.receive({deadline})"
        if node.kind == "child":
            # Rule 3 names only steps and questions, but equal children are as hard to tell apart.
            key = self.key(place, "child") if node.style == "equal" else ""
            input = '"any"' if node.style == "equal" else place.text
            return f"w.child({input}, fails={'flaky' in node.flags}{key})"
        options = f", {deadline}" if deadline else ""
        if node.style == "equal":
            return f'ctx.ask("Approve?"{options}{self.key(place, "ask")})'
        return f"ctx.ask({place.text}{options})"

    def step(self, node, place, function):
        arguments = place.text + (", w.fresh()" if "fresh argument" in node.flags else "")
        if node.style == "lambda":
            work = f"lambda: {function}({arguments}){self.key(place, 'step', node.name)}"
        elif node.style == "partial":
            work = f"partial({function}, {arguments})"
        else:
            work = f"{function}, {arguments}"
        if "retry" in node.flags:
            work += f", retry=arcp.Retry({TRIES}, delay={2 * TICK}, on=Refused)"
        return f'ctx.step("{node.name}", {work})'

    # Statements with others inside

    def write_nested(self, node, place):
        inner, first = Place(place.label, scope=node.id), []
        if "retry" in node.flags:
            # Each try has calls of its own, and so needs labels of its own.
            first = [f'try{node.id} = await ctx.step("try", w.count_try, at)']
            inner = inner.at(f"{{try{node.id}}}")
        body = [*first, *self.block(node.branches[0], inner), "return token"]
        running = f"with w.running(at, nested=True, flaky={'flaky' in node.flags}) as token:"
        return [
            f"async def body{node.id}(at):",
            *_indent([running, *_indent(body)]),
            f"await w.see({place.text}, {self.step(node, place, f'body{node.id}')})",
        ]

    def write_loop(self, node, place):
        inner = replace(place.at(f"{{i{node.id}}}"), repeated=True)
        body = self.block(node.branches[0], inner)
        return [f"for i{node.id} in range({ROUNDS}):", *_indent(body)]

    def write_finally(self, node, place):
        how = f"how{node.id}"
        return [
            f'{how} = "cut"',
            "try:",
            *_indent([*self.block(node.branches[0], place.at(0)), f'{how} = "whole"']),
            "finally:",
            *_indent(self.acting(node, place, how)),
        ]

    def acting(self, node, place, decision):
        return self.block(node.then, place.at(1).at(f"={{{decision}}}"))

    def tasks(self, node, place):
        """The lines that define a function for each branch, and the calls of those functions."""
        lines, calls = [], []
        for letter, branch in zip("abc", node.branches, strict=False):
            body = self.block(branch, place.at(0).in_task(node, letter))
            lines += [f"async def {letter}{node.id}():", *_indent([*body, f'return "{letter}"'])]
            calls.append(f"{letter}{node.id}()")
        return lines, calls

    def write_gather(self, node, place):
        lines, calls = self.tasks(node, place)
        if node.style == "gather":
            return [*lines, f"await asyncio.gather({', '.join(calls)})"]
        started = [f"group.create_task({call})" for call in calls]
        return [*lines, "async with asyncio.TaskGroup() as group:", *_indent(started)]

    def write_together(self, node, place):
        places = [place.at(letter) for letter in "abc"[: len(node.branches)]]
        calls = [self.call(call, at) for (call,), at in zip(node.branches, places, strict=True)]
        return [
            "outcomes = await asyncio.gather(",
            *_indent([*(f"{call}," for call in calls), "return_exceptions=True,"]),
            ")",
            *(f"w.got({at.text}, outcomes[{index}])" for index, at in enumerate(places)),
        ]

    def write_race(self, node, place):
        lines, calls = self.tasks(node, place)
        tasks, won = f"tasks{node.id}", f"won{node.id}"
        lines += [
            f"{tasks} = [asyncio.create_task(work) for work in ({', '.join(calls)})]",
            f"async with reaping({tasks}):",
        ]
        body = [
            f"done, pending = await asyncio.wait({tasks}, return_when=asyncio.FIRST_COMPLETED)",
            f"{won} = min(task.result() for task in done)",
        ]
        if node.style != "let finish":
            body += [f"for task in w.in_any_order({tasks}):", "    task.cancel()"]
        if node.style == "cancel and wait":
            body.append(f"await asyncio.wait({tasks})")
        # A loser may still run, so what follows is labelled as one more task beside it.
        acting = self.block(node.then, place.at(0).at("main").at(f"={{{won}}}"))
        return [*lines, *_indent([*body, *acting])]

    def write_as_completed(self, node, place):
        lines, calls = self.tasks(node, place)
        tasks, order = f"tasks{node.id}", f"order{node.id}"
        # `as_completed` itself would start them in the order of a set, which no seed could repeat.
        works = f"[{', '.join(calls)}]"
        makes_tasks = any(uses(branch, *CONCURRENT, "wait_for") for branch in node.branches)
        if not (makes_tasks and place.scope in self.ordered_scopes):
            works = f"w.in_any_order({works})"
        return [
            *lines,
            f"{tasks} = [asyncio.create_task(work) for work in {works}]",
            f'{order} = ""',
            f"async with reaping({tasks}):",
            f"    for next_done in asyncio.as_completed({tasks}):",
            f"        {order} += await next_done",
            *self.acting(node, place, order),
        ]

    def write_background(self, node, place):
        lines, (call,) = self.tasks(node, place)
        task = f"task{node.id}"
        body = self.block(node.then, place.at(0).at("main"))
        body.append(f"{task}.cancel()" if node.style == "cancel" else f"await {task}")
        start = [f"{task} = asyncio.create_task({call})", f"async with reaping([{task}]):"]
        return [*lines, *start, *_indent(body)]

    def write_pool(self, node, place):
        item, shared, items = f"item{node.id}", f"{node.style}{node.id}", "xyz"[:ITEMS]
        body = self.block(node.branches[0], place.in_task(node, f"{{{item}}}"))
        if node.style == "semaphore":
            return [
                f"{shared} = asyncio.Semaphore(2)",
                f"async def work{node.id}({item}):",
                *_indent([f"async with {shared}:", *_indent(body)]),
                f'await asyncio.gather(*map(work{node.id}, "{items}"))',
            ]
        body.insert(0, f"{item} = {shared}.get_nowait()")
        return [
            f'{shared} = queue_of("{items}")',
            f"async def work{node.id}():",
            *_indent([f"while not {shared}.empty():", *_indent(body)]),
            f"await asyncio.gather(work{node.id}(), work{node.id}())",
        ]

    def write_timeout(self, node, place):
        body = self.block(node.branches[0], replace(place.at(0), timed=True))
        limited = [f"async with asyncio.timeout({node.ticks * TICK}):", *_indent(body)]
        return self.timed(node, place, limited)

    def write_wait_for(self, node, place):
        ((call,),), at = node.branches, place.at(0)
        limited = f"asyncio.wait_for({self.call(call, at)}, {node.ticks * TICK})"
        return self.timed(node, place, [f"await w.see({at.text}, {limited})"])

    def timed(self, node, place, lines):
        how = f"how{node.id}"
        return [
            "try:",
            *_indent([*lines, f'{how} = "prompt"']),
            "except TimeoutError:",
            f'    {how} = "late"',
            *self.acting(node, place, how),
        ]
