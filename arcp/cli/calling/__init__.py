"""What the commands that call a runtime share."""
