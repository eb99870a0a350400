"""Running programs for a job."""
