# Sourced by the other scripts. ARCP_UV may name a uv, which installs several times as fast as pip.

new_venv() {
  if [ -n "${ARCP_UV:-}" ]; then
    # With --seed it has pip, which some tests run.
    "$ARCP_UV" venv --quiet --clear --seed --python "$(command -v "${ARCP_PYTHON:-python3}")" "$1"
  else
    "${ARCP_PYTHON:-python3}" -m venv --clear "$1"
  fi
}

install_into() {
  local python=$1/bin/python
  shift
  if [ -n "${ARCP_UV:-}" ]; then
    "$ARCP_UV" pip install --quiet --python "$python" "$@" >&2
  else
    "$python" -m pip install --quiet --disable-pip-version-check "$@" >&2
  fi
}
