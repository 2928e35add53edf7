"""Runs a function in namespaces of its own, and reports every packet that leaves loopback.

The function sees an ordinary machine: an address, a default route, a name server, and a host name that only DNS could
resolve. The route leads to a gateway in a second namespace, which answers nothing and forwards nothing.
"""

import ipaddress
import json
import os
import pkgutil
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.support.cli import REPOSITORY
from tests.support.processes import Program

GATEWAY, GATEWAY_V6 = "192.0.2.2", "2001:db8::2"  # Ranges that are set aside for documentation.

_UNSHARE = ["unshare", "--user", "--map-root-user", "--net", "--mount", "--uts"]
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
_PROTOCOLS = {socket.IPPROTO_ICMP: "icmp", socket.IPPROTO_TCP: "tcp", socket.IPPROTO_UDP: "udp"}
_EVERY_PROTOCOL = 3  # ETH_P_ALL


@dataclass(frozen=True)
class Traffic:
    sent: list[str]  # Such as "udp 192.0.2.2 53".
    listened_on: list[str]  # Addresses, sampled ten times a second.


def why_unavailable() -> str | None:
    if not all(shutil.which(program, path=_PATH) for program in ("unshare", "ip", "ss", "mount")):
        return "needs Linux, with util-linux and iproute2"
    return subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True).stderr.strip() or None


def observe(function: Callable[[Path], None], folder: Path) -> Traffic:
    """Call `function(folder)` in a new process. It must be at the top level of its module."""
    command = [*_UNSHARE, sys.executable, "-m", __name__, f"{function.__module__}:{function.__name__}", str(folder)]
    program = Program(command, folder / "offline.log", {"PATH": _PATH}, cwd=REPOSITORY)
    try:
        if program.process.wait(150):
            raise RuntimeError(f"{function.__name__} failed:\n{program.output[-8000:]}")
    finally:
        program.kill()
    return Traffic(**json.loads((folder / "traffic.json").read_text()))


def _inside(name: str, folder: Path) -> None:
    # The gateway ends when its input does.
    script = f"echo; read go; {_bring_up('far', GATEWAY, GATEWAY_V6)} && echo && read end"
    pipe = subprocess.PIPE
    with subprocess.Popen(["unshare", "--net", "sh", "-c", script], stdin=pipe, stdout=pipe, bufsize=0) as gateway:
        assert gateway.stdin and gateway.stdout
        gateway.stdout.readline()
        _shell(f"ip link set lo up && ip link add near type veth peer name far netns {gateway.pid}")
        _shell(_bring_up("near", "192.0.2.1", "2001:db8::1"))
        gateway.stdin.write(b"\n")
        gateway.stdout.readline()
        _shell(f"ip route add default via {GATEWAY} && ip -6 route add default via {GATEWAY_V6}")
        _resolve_through_gateway(folder)
        traffic = _record(lambda: pkgutil.resolve_name(name)(folder))
    (folder / "traffic.json").write_text(json.dumps(asdict(traffic)))


def _bring_up(link: str, address: str, address_v6: str) -> str:
    addresses = f"ip address add {address}/24 dev {link} && ip address add {address_v6}/64 dev {link} nodad"
    return f"{addresses} && ip link set {link} up"


def _resolve_through_gateway(folder: Path) -> None:
    socket.sethostname("offline-test")
    # A resolver on loopback or behind a Unix socket, as many machines have, would hide the queries.
    for name, text in {
        "resolv.conf": f"nameserver {GATEWAY}\noptions timeout:1 attempts:1\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        "hosts": "127.0.0.1 localhost\n::1 localhost\n",
    }.items():
        (folder / name).write_text(text)
        subprocess.run(["mount", "--bind", folder / name, f"/etc/{name}"], check=True)


def _record(action: Callable[[], None]) -> Traffic:
    listened_on: set[str] = set()
    done = threading.Event()

    def sample() -> None:
        while True:
            last = done.wait(0.1)
            for line in _shell("ss --no-header --listening --numeric --tcp --udp").splitlines():
                listened_on.add(line.split()[4].rpartition(":")[0].strip("[]").removeprefix("::ffff:"))
            if last:
                return

    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as tap:
        tap.bind(("near", _EVERY_PROTOCOL))
        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            action()
        finally:
            done.set()
            sampler.join()
        sent = set()
        with suppress(BlockingIOError):
            while True:
                packet, (_, _, direction, *_) = tap.recvfrom(128, socket.MSG_DONTWAIT)
                if direction == socket.PACKET_OUTGOING and (summary := _describe(packet)):
                    sent.add(summary)
    return Traffic(sorted(sent), sorted(listened_on))


def _describe(packet: bytes) -> str | None:
    """None for what the kernel sends by itself to find its neighbours."""
    match packet[0] >> 4:
        case 4:
            protocol, target, payload = packet[9], packet[16:20], packet[4 * (packet[0] & 15) :]
        case 6:
            protocol, target, payload = packet[6], packet[24:40], packet[40:]
        case _:
            return None
    if protocol not in _PROTOCOLS:
        return None
    return f"{_PROTOCOLS[protocol]} {ipaddress.ip_address(target)} {int.from_bytes(payload[2:4])}"


def _shell(script: str) -> str:
    return subprocess.check_output(["sh", "-c", script], text=True)


if __name__ == "__main__":
    _inside(sys.argv[1], Path(sys.argv[2]))
