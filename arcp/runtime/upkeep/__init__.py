"""The loops that run with no caller: claiming jobs, watching other nodes, deleting what expired."""
