"""The script that makes each shell complete `arcp`, and where it is installed."""

import subprocess
from pathlib import Path

from arcp.cli.exits import Failure

_BASH = r"""
_arcp_completion() {
    local IFS=$'\n'
    COMPREPLY=($(
        env _ARCP_COMPLETE=complete_bash COMP_WORDS="${COMP_WORDS[*]}" COMP_CWORD=$COMP_CWORD "$1"
    ))
}
complete -o default -F _arcp_completion arcp
"""

_ZSH = """
#compdef arcp
_arcp_completion() {
    eval "$(env _ARCP_COMPLETE=complete_zsh _TYPER_COMPLETE_ARGS="${words[1,$CURRENT]}" arcp)"
}
compdef _arcp_completion arcp
# If zsh loaded this file to complete a word, that word is still waiting.
if [[ $funcstack[1] == _arcp ]]; then _arcp_completion; fi
"""

_FISH = """
function _arcp_ask
    env _ARCP_COMPLETE=complete_fish _TYPER_COMPLETE_FISH_ACTION=$argv[1] \\
        _TYPER_COMPLETE_ARGS=(commandline -cp) arcp
end
complete --command arcp --no-files --condition '_arcp_ask is-args' --arguments '(_arcp_ask list)'
"""

_POWERSHELL = """
Register-ArgumentCompleter -Native -CommandName arcp -ScriptBlock {
    param($word, $line)
    $env:_ARCP_COMPLETE = 'complete_powershell'
    $env:_TYPER_COMPLETE_ARGS = $line.ToString()
    $env:_TYPER_COMPLETE_WORD_TO_COMPLETE = $word
    try { $offers = arcp } finally {
        $env:_ARCP_COMPLETE = $env:_TYPER_COMPLETE_ARGS = $null
        $env:_TYPER_COMPLETE_WORD_TO_COMPLETE = $null
    }
    $offers | Where-Object { $_ } | ForEach-Object {
        $offer, $about = $_ -split ':::'
        [System.Management.Automation.CompletionResult]::new(
            $offer, $offer, 'ParameterValue', $about)
    }
}
"""

SCRIPTS = {
    "bash": _BASH,
    "zsh": _ZSH,
    "fish": _FISH,
    "powershell": _POWERSHELL,
    "pwsh": _POWERSHELL,
}


def current() -> str:
    """The name of the shell that started this process."""
    import shellingham  # type: ignore[import-untyped]

    try:
        return str(shellingham.detect_shell()[0])
    except shellingham.ShellDetectionFailure:
        return "an unknown shell"


def script(shell: str) -> str:
    if shell not in SCRIPTS:
        raise Failure(f"completion is for {', '.join(SCRIPTS)}; this is {shell}", status=1)
    return SCRIPTS[shell].strip()


def install(shell: str) -> Path:
    """Have each new `shell` load its script, and return the file that holds it."""
    source, home = script(shell), Path.home()
    if shell == "bash":
        path = _write(home / ".bash_completions/arcp.sh", source)
        _append_once(home / ".bashrc", f"source '{path}'")
    elif shell == "zsh":
        path = _write(home / ".zfunc/_arcp", source)
        _append_once(home / ".zshrc", "fpath+=~/.zfunc; autoload -Uz compinit; compinit")
    elif shell == "fish":
        path = _write(home / ".config/fish/completions/arcp.fish", source)
    else:
        path = _powershell_profile(shell)
        _append_once(path, source)
    return path


def _powershell_profile(shell: str) -> Path:
    ask = "[Console]::OutputEncoding = [Text.Encoding]::UTF8; $PROFILE"
    said = subprocess.check_output([shell, "-NoProfile", "-Command", ask], encoding="utf-8-sig")
    return Path(said.strip())


def _write(path: Path, source: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{source}\n", encoding="utf-8", newline="\n")
    return path


def _append_once(path: Path, lines: str) -> None:
    """The file is the user's own, so what it holds is never decoded or written again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or lines.encode() not in path.read_bytes():
        with path.open("ab") as file:
            file.write(f"\n{lines}\n".encode())
