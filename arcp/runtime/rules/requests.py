"""A job's request as it was asked, which a rerun submits again."""

import re

from msgspec import structs

from arcp.lease import Lease
from arcp.runtime.rules import targets
from arcp.store.requests import KeptRequest
from arcp.store.rows import JobRow, JobSpec
from arcp.units import seconds
from arcp.wire import messages as m

_NOTHING = KeptRequest()
_USER_AND_PASSWORD = re.compile(r"^([^/]*://)?[^/]*@")


class StagedSubmit(m.Submit):
    """Some of its job is in the store already, under this id. No frame decodes to this."""

    job_id: str = ""


def staged(submit: m.Submit, job_id: str) -> StagedSubmit:
    fields = structs.asdict(submit)
    fields["job_id"] = job_id
    return StagedSubmit(**fields)


def to_keep(submit: m.Submit, spec: JobSpec) -> KeptRequest | None:
    """What `again` cannot tell from the spec that `submit` was granted."""
    kept = KeptRequest("@" in submit.agent)
    if submit.ttl_sec is not None:
        kept.ttl = seconds(submit.ttl_sec, "ttl", zero=True)
    if spec.parent_id is not None:
        if submit.priority != spec.priority:
            kept.priority = submit.priority
        if spec.lease_deadline is not None and submit.lease_constraints is None:
            kept.expires_in = 0
    if (submit.lease_request or None) != spec.lease:
        kept.lease = _without_passwords(submit.lease_request or {})
    if (asked := submit.max_runtime_sec) != spec.max_runtime:
        kept.max_runtime = 0 if asked is None else seconds(asked, "max_runtime_sec")
    return None if kept == _NOTHING else kept


def _without_passwords(lease: Lease) -> Lease:
    """A grant ignores them, so the store need not have them."""
    if not (urls := lease.get(targets.NETWORK)):
        return lease
    plain = [_USER_AND_PASSWORD.sub(r"\1", url) if "@" in url else url for url in urls]
    return lease | {targets.NETWORK: plain}


def again(job: JobRow, rerun: m.Submit) -> m.Submit:
    """The job's request with the key and the trace of `rerun`, and without its input."""
    spec, kept = job.spec, job.spec.request or _NOTHING
    expires_in = kept.expires_in
    if expires_in is None and spec.lease_deadline is not None:
        expires_in = max(0.001, round(spec.lease_deadline - (spec.start_at or job.created_at), 3))
    return structs.replace(
        rerun,
        agent=job.agent if kept.pinned else job.agent.partition("@")[0],
        input=m.ABSENT,
        lease_request=spec.lease if kept.lease is None else kept.lease,
        lease_constraints=m.Constraints(expires_in=expires_in) if expires_in else None,
        max_runtime_sec=spec.max_runtime if kept.max_runtime is None else kept.max_runtime or None,
        ttl_sec=kept.ttl,
        priority=spec.priority if kept.priority is None else kept.priority,
        labels=spec.labels,
        start_at=None,
        delay_sec=None,
    )
