# Sourced by the other scripts: makes .venv on first use, and sets ROOT and PYTHON.
# With the argument `dev` it also installs the extras and the tools, at their locked versions.
set -euo pipefail
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PYTHON=$ROOT/.venv/bin/python
. "$ROOT/scripts/install.sh"

prepare_venv() {
  local base=${ARCP_PYTHON:-python3} level=core stamp wanted
  [ "$1" != dev ] || level=dev
  stamp=$ROOT/.venv/arcp-$level
  wanted="$ROOT $(cat "$ROOT/pyproject.toml" "$ROOT/requirements.lock" | cksum)"
  [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ] || return 0
  if [ ! -x "$PYTHON" ]; then
    "$base" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
      echo "arcp needs Python 3.11 or later; name one in ARCP_PYTHON" >&2
      exit 2
    }
    new_venv "$ROOT/.venv"
  fi
  echo "Installing into .venv ..." >&2
  if [ "$level" = dev ]; then
    install_into "$ROOT/.venv" --no-compile -r "$ROOT/requirements.lock" \
      -e "$ROOT" -e "$ROOT/conformance"
  else
    install_into "$ROOT/.venv" -c "$ROOT/requirements.lock" -e "$ROOT"
  fi
  echo "$wanted" >"$stamp"
}
prepare_venv "${1:-}"
