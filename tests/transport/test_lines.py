"""Cutting a pipe's bytes into lines."""

from tests.fuzz import links


async def test_lines_before_an_oversized_one_in_the_same_read_are_delivered():
    one_read = b"\xff"
    await links.check_stdio(None, one_read + b"{}\n[]\n" + b"x" * 100 + b"\nnull\n")
