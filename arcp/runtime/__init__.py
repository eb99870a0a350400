"""The runtime: it admits jobs, runs their agents, and delivers their logs to sessions."""
