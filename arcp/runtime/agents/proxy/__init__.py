"""The HTTP proxy through which a program in a sandbox reaches what its lease allows."""
