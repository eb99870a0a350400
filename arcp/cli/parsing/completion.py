"""Answering a shell that asks what may come next on a command line.

The scripts of `shells` ask by running `arcp` with variables set. Users keep a script across
upgrades, so the variables and the answers must stay as the first release had them.
"""

import os
import shlex

import click
from click.shell_completion import ShellComplete

from arcp.cli.exits import SUCCESS, Failure
from arcp.cli.parsing import shells

REQUEST = "_ARCP_COMPLETE"

Offers = list[tuple[str, str]]  # Each is a word and its description.


def answer(program: click.Command, request: str) -> int:
    """Print the answer to a request like `complete_zsh`, and return the exit status."""
    action, _, shell = request.partition("_")
    if action == "source":
        print(shells.script(shell))
        return SUCCESS
    if action != "complete" or shell not in shells.SCRIPTS:
        raise Failure(f"{REQUEST} is {request!r}; run `arcp --install-completion`", status=1)
    offers = _offers(program, *_typed(shell))
    if os.environ.get("_TYPER_COMPLETE_FISH_ACTION") == "is-args":
        return SUCCESS if offers else 1  # At a failure, fish offers files.
    print(_rendered(shell, offers))
    return SUCCESS


def _typed(shell: str) -> tuple[list[str], str]:
    """The whole words after the program's name, and the word that is being typed."""
    if shell == "bash":
        words, place = _split(os.environ["COMP_WORDS"]), int(os.environ["COMP_CWORD"])
        return words[1:place], words[place] if place < len(words) else ""
    line = os.environ.get("_TYPER_COMPLETE_ARGS", "")
    words = _split(line)[1:]
    if shell in ("powershell", "pwsh"):
        within_word = bool(os.environ.get("_TYPER_COMPLETE_WORD_TO_COMPLETE"))
    else:
        within_word = not line.endswith(" ")
    if words and within_word:
        return words[:-1], words[-1]
    return words, ""


def _split(line: str) -> list[str]:
    for closing in ("", "'", '"'):  # The last word may still lack its closing quote.
        try:
            return shlex.split(line + closing)
        except ValueError:
            continue
    return line.split()


def _offers(program: click.Command, words: list[str], begun: str) -> Offers:
    found = ShellComplete(program, {}, "arcp", REQUEST).get_completions(words, begun)
    # A shell that is offered nothing completes file names by itself.
    return [(one.value, one.help or "") for one in found if one.type == "plain"]


def _rendered(shell: str, offers: Offers) -> str:
    if shell == "bash":
        return "\n".join(word for word, _ in offers)
    if shell == "fish":
        return "\n".join(f"{word}\t{about}" for word, about in offers)
    if shell == "zsh":  # Its script evaluates the answer.
        entries = shlex.join(f"{word}:{about}" if about else word for word, about in offers)
        return f"local -a offers=({entries}); _describe arcp offers" if offers else "_files"
    # PowerShell refuses an empty description.
    return "\n".join(f"{word}:::{about or ' '}" for word, about in offers)
