"""Each statement has a semicolon before it, and none after it."""

TABLES = ""
COPIED: list[tuple[str, str]] = []  # Each has a table's name and its primary key.
