"""Confining a program to a lease, with bubblewrap."""
