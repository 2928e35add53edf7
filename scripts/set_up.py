"""Make or update .venv with nothing but Python: `set_up.py run`, or `set_up.py dev` to add the test tools."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin/python"


def main(kind: str) -> None:
    VENV.mkdir(exist_ok=True)
    with open(VENV / ".set-up.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # lib.sh compares the stamp with the same three things.
        place = bytes(ROOT) + b"\n"
        wanted = place + (ROOT / "pyproject.toml").read_bytes() + (ROOT / "constraints.txt").read_bytes()
        stamps = {path.name.removeprefix(".ready-"): path.read_bytes() for path in VENV.glob(".ready-*")}
        if PYTHON.exists() and stamps.get(kind) == wanted:
            return  # Another script did it while this one waited.
        print(f"Setting up {VENV}", file=sys.stderr)
        # An environment holds absolute paths, so it cannot move with its checkout.
        if not PYTHON.exists() or any(not stamp.startswith(place) for stamp in stamps.values()):
            create()
        install(kind)
        for name in {"run", kind}:
            (VENV / f".ready-{name}").write_bytes(wanted)


def create() -> None:
    for name in ("bin", "lib"):
        shutil.rmtree(VENV / name, ignore_errors=True)
    for stamp in (*VENV.glob(".ready-*"), VENV / ".compiled"):
        stamp.unlink(missing_ok=True)
    run(sys.executable, "-I", "-m", "venv", VENV)


def install(kind: str) -> None:
    pins = ["--constraint", "constraints.txt"]
    if not (VENV / "bin/uv").exists():
        if not (VENV / "bin/pip3").exists():
            run(PYTHON, "-I", "-m", "ensurepip")
        run(PYTHON, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *pins, "uv")
    options = ["--quiet", "--python", str(PYTHON), "--compile-bytecode", "--build-constraint", "constraints.txt"]
    group = ["--group", "dev", "--excludes", "scripts/excludes.txt"] if kind == "dev" else []
    run(VENV / "bin/uv", "pip", "install", *options, *pins, *group, "--editable", ".")


def run(*command: str | Path) -> None:
    if subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(f"Could not set up {VENV}. This failed: {' '.join(map(str, command))}")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        sys.exit(f"Could not set up {VENV}: {error}")
