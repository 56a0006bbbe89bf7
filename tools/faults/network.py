"""Hosts as network namespaces. Nothing here touches the machine's own network or firewall."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

_OWN = "/proc/thread-self/ns/net"


def leave_the_network() -> None:
    """Moves this process to an empty network, where its children may make more."""
    user, group = os.getuid(), os.getgid()
    try:
        os.unshare(os.CLONE_NEWNET | (os.CLONE_NEWUSER if user else 0))
        if user:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"0 {user} 1")
            Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    except OSError as error:
        sys.exit(f"error: cannot make a network namespace ({error.strerror}); try it as root")


@contextlib.contextmanager
def _coming_back() -> Iterator[None]:
    with Path(_OWN).open("rb") as home:
        try:
            yield
        finally:
            os.setns(home, os.CLONE_NEWNET)


class Namespace:
    """It has no name, so the kernel removes it with its last process, however they end."""

    def __init__(self) -> None:
        with _coming_back():
            os.unshare(os.CLONE_NEWNET)
            self._fd = os.open(_OWN, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._fd}"

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread alone, and so the processes that it starts."""
        with _coming_back():
            os.setns(self._fd, os.CLONE_NEWNET)
            yield

    def ip(self, *commands: str) -> None:
        self._run(["ip", "-batch", "-"], commands)

    def nft(self, *commands: str) -> None:
        """The commands take effect together."""
        self._run(["nft", "--file", "-"], commands)

    def _run(self, program: list[str], lines: Sequence[str]) -> None:
        with self.entered():
            subprocess.run(program, input="\n".join([*lines, ""]), text=True, check=True)

    def close(self) -> None:
        os.close(self._fd)


def address(host: int) -> str:
    """From a range that is set aside for documentation, and is routed nowhere."""
    return f"192.0.2.{host + 1}"


class Network:
    """Hosts on one bridge, or if `shared` in one namespace, as shared memory needs."""

    def __init__(self, hosts: int, shared: bool) -> None:
        self._switch = Namespace()
        self.hosts = [self._switch if shared else Namespace() for _ in range(hosts)]
        self._filtered: set[Namespace] = set()
        self._switch.ip("link set lo up", "link add name switch up type bridge")
        for number, host in enumerate(self.hosts):
            card = f"eth{number}"
            self._switch.ip(
                f"link add name port{number} up master switch type veth"
                f" peer name {card} netns {host.path}"
            )
            host.ip(
                "link set lo up",
                f"address add {address(number)}/24 dev {card}",
                f"link set {card} up",
            )

    def drop(self, paths: Sequence[tuple[int, int]], ports: str | None = None) -> None:
        """The switch loses what goes from each first host to the second, or only on these ports."""
        only = [f"tcp {end} {ports}" for end in ("sport", "dport")] if ports else [""]
        rules = [
            f"ip saddr {address(source)} ip daddr {address(target)} {match} drop"
            for source, target in paths
            for match in only
        ]
        self._filter(self._switch, "bridge", ["forward"], rules)

    def reset(self, host: int, ports: str) -> None:
        """Whatever a host sends or is sent on these ports is answered with a TCP reset."""
        rules = [
            f"tcp {end} {ports} tcp flags & rst == 0 reject with tcp reset"
            for end in ("sport", "dport")
        ]
        self._filter(self.hosts[host], "inet", ["input", "output"], rules)

    def _filter(self, where: Namespace, family: str, hooks: list[str], rules: list[str]) -> None:
        commands = [f"add table {family} fault"]
        for hook in hooks:
            chain = f"{family} fault {hook}"
            commands.append(f"add chain {chain} {{ type filter hook {hook} priority 0; }}")
            commands += [f"add rule {chain} {rule}" for rule in rules]
        where.nft(*commands)
        self._filtered.add(where)

    def heal(self) -> None:
        while self._filtered:
            self._filtered.pop().nft("flush ruleset")

    def close(self) -> None:
        for namespace in {self._switch, *self.hosts}:
            namespace.close()
