"""What a command shows: results, events, tables and progress."""
