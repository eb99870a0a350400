"""Generated agents, interrupted at every commit, and judged by what they and their caller saw."""
