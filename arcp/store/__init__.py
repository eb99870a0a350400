"""What a runtime keeps: one set of operations, over a SQLite or a PostgreSQL driver."""
