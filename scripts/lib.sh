# Sourced by the other scripts, once they have set $root.

venv=$root/.venv

# ready run|dev: bring .venv up to date. When it already is, no Python starts.
ready() {
    if ! [ -x "$venv/bin/python" ] ||
        ! { printf '%s\n' "$root" && cat "$root/pyproject.toml" "$root/constraints.txt"; } | cmp -s - "$venv/.ready-$1"; then
        python=$(find_python)
        "$python" -I "$root/scripts/set_up.py" "$1" </dev/null >&2
    fi
    if [ -n "${PYTHONDONTWRITEBYTECODE:-}" ]; then
        (cd "$root" && compile_changed rayflow actors storage ui) </dev/null >&2
    fi
}

find_python() {
    for candidate in ${PYTHON:+"$PYTHON"} python3 python3.11 python3.12 python3.13 python3.14 python; do
        if "$candidate" -c 'import sys; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null; then
            return
        fi
    done
    echo "Rayflow needs Python 3.11 or later: put it on PATH, or name it in PYTHON." >&2
    exit 2
}

# Otherwise each of Rayflow's processes would compile the sources anew.
compile_changed() {
    if ! [ -e "$venv/.compiled" ] || [ -n "$(find "$@" -name '*.py' -newer "$venv/.compiled")" ]; then
        touch "$venv/.compiled"
        # A file with a syntax error is reported by whatever imports it.
        "$venv/bin/python" -I -m compileall -qq "$@" || true
    fi
}
