"""Parts of the second migration."""

from arcp.store.drafts import deleting, hooks, schedules, spending

__all__ = ["deleting", "hooks", "schedules", "spending"]
