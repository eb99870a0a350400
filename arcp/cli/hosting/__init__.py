"""What it takes to host a runtime: its app, its settings, its log and its process."""
