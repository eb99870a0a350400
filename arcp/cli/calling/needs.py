"""Granting the lease that an agent asks for, and saying what became of it."""

from collections.abc import Iterator, Sequence

from arcp import globs
from arcp import lease as leases
from arcp.cli import text
from arcp.cli.display.output import Output
from arcp.cli.exits import Failure
from arcp.client.job import Job
from arcp.client.session import Session
from arcp.errors import ARCPError, InvalidRequest, PermissionDenied
from arcp.lease import BUDGET, Lease


def listed(lease: Lease) -> list[str]:
    """Each grant as `--lease` takes it."""
    return [text.one_line(f"{name}={one}") for name, patterns in lease.items() for one in patterns]


class Grant:
    """The needs of `agent` on top of the caller's `own` lease, whose amounts of money win."""

    def __init__(self, session: Session, agent: str, own: Lease, output: Output) -> None:
        self._agent = text.one_line(agent)
        self._output = output
        self._declared = _declared(session, agent)
        try:
            self._added = _beyond(leases.check(self._declared or {}), own)
        except InvalidRequest as error:
            raise Failure(f"the needs of {agent} are not a lease: {error.message}") from None
        self.lease = _joined(own, self._added)

    def announce(self) -> None:
        """Before the submit, since the runtime chose these and not the caller."""
        if self._added and not self._output.as_json:
            grants = ", ".join(listed(self._added))
            self._output.note((f"Granting what {self._agent} needs: ", "dim"), (grants, ""))

    def report(self, job: Job) -> None:
        if self._output.as_json:
            fields = {"kind": "grant", "job_id": job.id, "needs": self._added, "lease": job.lease}
            self._output.note((text.json(fields), ""))
            return
        for remark in self._remarks(job.lease):
            self._output.note((text.one_line(remark), "yellow"))

    def _remarks(self, given: Lease) -> Iterator[str]:
        if self._declared is None:
            yield f"The runtime did not list {self._agent}, so --grant-needs adds nothing"
        elif not self._declared:
            yield f"{self._agent} declares no needs, so --grant-needs adds nothing"
        else:
            for name, patterns in self._added.items():
                if name != BUDGET:
                    yield from _changes(name, patterns, self.lease[name], given.get(name, []))
            asked = leases.parse_budget(self.lease.get(BUDGET, ()))
            for currency, amount in leases.parse_budget(given.get(BUDGET, ())).items():
                if currency not in asked or amount < asked[currency]:
                    yield f"The policy caps the budget at {currency}:{amount:f}"


def report_lost_paths(own: Lease, job: Job, output: Output) -> None:
    """A sandboxed program only finds them missing, so no error will name the policy."""
    for name in () if output.as_json else ("fs.read", "fs.write"):
        asked = own.get(name, [])
        for remark in _changes(name, asked, asked, job.lease.get(name, [])):
            if remark.startswith("The policy"):
                output.note((text.one_line(remark), "yellow"))


def may_have_lacked(error: ARCPError) -> bool:
    """A program is denied nothing: with no `model.use` it fails for want of a key."""
    return isinstance(error, PermissionDenied) or "exit_status" in error.details


def advice(session: Session, job: Job, own: Lease, denial: ARCPError) -> str:
    """The end of the message for a job that was denied something, if the flag could have helped."""
    if denial.details.get("cause") == "declined":  # A person said no.
        return ""
    tried = _joined(own, job.lease)
    lacking = {
        name: [one for one in patterns if not _covers(tried.get(name, ()), one)]
        for name, patterns in _beyond(_declared(session, job.agent) or {}, own).items()
        if name != BUDGET or denial.details.get("namespace") == BUDGET
    }
    if not (grants := listed(lacking)):
        return ""
    more = f" and {len(grants) - 3} more" if len(grants) > 3 else ""
    return f"; --grant-needs would add {', '.join(grants[:3])}{more}"


def _declared(session: Session, agent: str) -> Lease | None:
    """`None` for an agent or a version that the session was not told of."""
    name, _, version = agent.partition("@")
    for one in session.agents:
        if one.name == name and (not version or version in one.versions):
            return one.needs_by_version.get(version, one.needs)
    return None


def _joined(first: Lease, second: Lease) -> Lease:
    return {name: [*first.get(name, ()), *second.get(name, ())] for name in first | second}


def _beyond(needs: Lease, own: Lease) -> Lease:
    """The part of `needs` on which `own` is silent."""

    def key(name: str, pattern: str) -> str:
        return leases.currency(pattern.partition(":")[0]) if name == BUDGET else pattern

    beyond = {}
    for name, patterns in needs.items():
        said = {key(name, one) for one in own.get(name, ())}
        if rest := [one for one in patterns if key(name, one) not in said]:
            beyond[name] = rest
    return beyond


def _changes(name: str, added: list[str], asked: list[str], given: list[str]) -> Iterator[str]:
    """How the patterns that were `added` differ from those that the job was `given`."""
    rewritten = [one for one in given if one not in asked]
    unexplained, gone = set(rewritten), []
    for pattern in added:
        if _covers(given, pattern):
            continue
        if parts := [one for one in given if _covers([pattern], one)]:
            unexplained -= set(parts)
            yield f"The policy narrowed {name}={pattern} to {', '.join(parts)}"
        else:
            gone.append(pattern)
    if gone and unexplained and name.startswith("fs."):
        # Only the runtime knows where a relative path or a link leads.
        became = ", ".join(one for one in rewritten if one in unexplained)
        yield f"For {', '.join(listed({name: gone}))} the job has {became}"
    elif gone:
        yield f"The policy took away {', '.join(listed({name: gone}))}"


def _covers(outers: Sequence[str], inner: str) -> bool:
    try:
        return globs.any_covers(outers, inner, globs.Effort())
    except InvalidRequest:  # It takes too long to tell.
        return inner in outers
