"""Who may ask for what, and what a running job may do."""
