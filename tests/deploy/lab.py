"""Runs a function in network, PID and mount namespaces of its own, where it can make further hosts.

No route leads out, and `ray stop` finds nobody else's processes there. All that was started ends with the function.
"""

import asyncio
import os
import pkgutil
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import psutil

from tests.support.cli import REPOSITORY
from tests.support.processes import Program

ADDRESS = "192.0.2.1"  # In a range that is set aside for documentation.
USER, HOME = "rayflow", "/mnt"

_UNSHARE = ["unshare", "--net", "--pid", "--mount-proc", "--uts", "--ipc", "--fork", "--kill-child"]
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def why_unavailable(*programs: str) -> str | None:
    if missing := [name for name in ("unshare", "ip", *programs) if not shutil.which(name, path=_PATH)]:
        return f"needs {', '.join(missing)}"
    return subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True).stderr.strip() or None


def run(function: Callable[[Path], None], folder: Path, timeout: float) -> None:
    """Call `function(folder)` there, with an empty home folder. It must be at the top level of its module."""
    command = [*_UNSHARE, sys.executable, "-u", "-m", __name__, f"{function.__module__}:{function.__name__}", folder]
    program = Program(command, folder / "lab.log", {"PATH": _PATH}, cwd=REPOSITORY)
    try:
        with suppress(subprocess.TimeoutExpired):
            program.process.wait(timeout)
        assert program.process.returncode == 0, program.output[-12000:]
    finally:
        program.kill()


def add_host(folder: Path, address: str, public_key: str, profile: str) -> Program:
    """A host with an SSH server, on which the folders `home` and `tmp` in `folder` are its own."""
    for name in ("home/.ssh", "tmp"):
        (folder / name).mkdir(parents=True)
    (folder / "home/.ssh/authorized_keys").write_text(public_key)
    (folder / "home/.bashrc").write_text(profile)
    (folder / "passwd").write_text(f"{USER}:*:0:0::{HOME}:/bin/bash\nsshd:*:100:65534::/run/sshd:/bin/false\n")
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{address} {folder.name}\n")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "home/host_key"], check=True)
    script = f"""
        until ip link show eth0 >/dev/null 2>&1; do sleep 0.05; done
        ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up; hostname {folder.name}
        for name in passwd hosts; do mount --bind $name /etc/$name; done
        mount --bind home {HOME}; mount --bind tmp /tmp; mount -t tmpfs none /run; mkdir -m 755 /run/sshd
        {shlex.quote(shutil.which("sshd"))} -D -e -f /dev/null -h {HOME}/host_key -o StrictModes=no -o PrintMotd=no &
        wait  # As the first process, it must reap the orphans.
    """
    host = Program([*_UNSHARE, "bash", "-ec", script], folder / "sshd.log", cwd=folder)
    host.wait_until(psutil.Process(host.process.pid).children, "its namespaces")
    _shell(f"ip link add {folder.name} master lan up type veth peer name eth0 netns {host.process.pid}")
    host.wait_until(lambda: "Server listening" in host.output, "sshd")
    return host


def publish(port: int) -> None:
    """Let the hosts reach a server on loopback, at `ADDRESS`."""

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def join(reader, writer):
        with suppress(ConnectionRefusedError), closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    loop = asyncio.new_event_loop()
    loop.run_until_complete(asyncio.start_server(join, ADDRESS, port))
    threading.Thread(target=loop.run_forever, daemon=True).start()


def _inside(name: str, folder: Path) -> None:
    assert os.getpid() == 1 and not _shell("ip route")
    if worker := os.fork():
        while (ended := os.wait())[0] != worker:  # The first process must reap the orphans.
            pass
        sys.exit(os.waitstatus_to_exitcode(ended[1]))
    _shell(f"ip link set lo up; ip link add lan up type bridge; ip address add {ADDRESS}/24 dev lan; hostname lab")
    (home := folder / "laptop").mkdir()
    os.environ.update(HOME=str(home), RAY_USAGE_STATS_ENABLED="0")
    for file, text in {
        "passwd": f"root:*:0:0::{home}:/bin/sh\nnobody:*:65534:65534::/:/bin/false\n",  # Where ssh looks for ~.
        "hosts": f"127.0.0.1 localhost\n{ADDRESS} lab\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    }.items():
        (folder / file).write_text(text)
        subprocess.run(["mount", "--bind", folder / file, f"/etc/{file}"], check=True)
    pkgutil.resolve_name(name)(folder)


def _shell(script: str) -> str:
    return subprocess.check_output(["sh", "-ec", script], text=True)


if __name__ == "__main__":
    _inside(sys.argv[1], Path(sys.argv[2]))
