"""The gateway through which jobs call models, under their leases and budgets."""
