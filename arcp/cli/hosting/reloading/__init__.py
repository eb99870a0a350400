"""`arcp serve --reload`: a supervisor, and a new server process for each save.

`supervisor`, `child` and `saves` run in the command's process. `server`, `tether` and `sources`
run in each server's.
"""
