"""Where a job runs: on the node that was asked, or on whichever takes it from the queue."""


def accepts_while_draining(*, shared_store: bool, is_child: bool) -> bool:
    """A draining node can queue a job for its peers, and its running jobs need their children."""
    return shared_store or is_child


def starts_here(
    *,
    has_agent: bool,
    is_capped: bool,
    free_slots: int,
    jobs_queued: bool,
    draining: bool,
    shared_store: bool,
    is_child: bool,
) -> bool:
    """Whether a job that was just accepted starts on this node, and not from the queue."""
    if not has_agent or is_capped or free_slots <= 0 or (draining and shared_store):
        return False
    # A drain takes nothing from the queue, and its running jobs need their children.
    return not jobs_queued or (draining and is_child)
