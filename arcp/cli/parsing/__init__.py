"""How a command line is declared, explained by `--help`, and completed by a shell."""
