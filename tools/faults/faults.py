"""The kinds of fault, the seeded choice of each, and what must follow one."""

import collections
import enum
import itertools
import random
import re
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tools.faults.process import Line, Process
from tools.faults.rig import MEMBERS, RIGS, TCP_PORTS, Rig

TRANSPORTS = "shm", "tcp", "grpc"
_AWAITED = re.compile("waiting|under way|could not start")


class Kind(enum.Enum):
    KILL = "SIGKILL"
    FREEZE = "SIGSTOP"
    PARTITION = "partition"
    ONE_WAY = "one-way partition"
    PAIR = "partition of one pair"
    TCP_RESET = "tcp reset"
    TCP_CUT = "tcp cut"

    @property
    def promise(self) -> int:
        """Seconds from the fault to the error."""
        return 1 if self is Kind.KILL else 10

    @property
    def spares_the_member(self) -> bool:
        return self in (Kind.TCP_RESET, Kind.TCP_CUT)

    def applies_to(self, transport: str) -> bool:
        if self.spares_the_member:
            return transport == "tcp"
        # Hosts that share memory share a network namespace too.
        return transport != "shm" or self in (Kind.KILL, Kind.FREEZE)


@dataclass(frozen=True)
class Fault:
    number: int
    kind: Kind
    work: str
    transport: str
    victim: int
    neighbour: int  # The other of a pair.
    outward: bool  # The way that a one-way partition cuts.
    replicas: int
    delay: float  # Seconds of work before it.
    linger: float  # Seconds for which it outlasts the errors.

    def __str__(self) -> str:
        details = {
            Kind.PAIR: f" and {self.neighbour}",
            Kind.ONE_WAY: ", outward" if self.outward else ", inward",
        }
        return (
            f"fault {self.number} ({self.kind.value}, {self.victim}{details.get(self.kind, '')};"
            f" {self.work} over {self.transport})"
        )


@dataclass(frozen=True)
class Outcome:
    seconds: float  # Until the last survivor had its error, or with none was seen to go on.
    errors: Sequence[str]


def plan(seed: int) -> Iterator[Fault]:
    """The kinds take turns. Each visits every work and transport before it repeats one."""
    dice = random.Random(seed)
    places = {}
    for turn, kind in enumerate(Kind):
        transports = [name for name in TRANSPORTS if kind.applies_to(name)]
        # Staggered, so that even one round has every work and every transport.
        works = collections.deque(RIGS)
        works.rotate(-(seed + turn))
        places[kind] = itertools.cycle(
            [
                (work, transports[(turn + lap + i) % len(transports)])
                for lap in range(len(transports))
                for i, work in enumerate(works)
            ]
        )
    for number, kind in enumerate(itertools.cycle(Kind), 1):
        work, transport = next(places[kind])
        victim = dice.randrange(MEMBERS)
        yield Fault(
            number,
            kind,
            work,
            transport,
            victim,
            # Only neighbours in a pipeline are connected.
            neighbour=dice.choice([m for m in range(MEMBERS) if abs(m - victim) == 1]),
            outward=dice.choice([False, True]),
            replicas=dice.choice([1, 1 if work == "inference" else MEMBERS]),
            delay=dice.uniform(0, 0.1),
            linger=dice.uniform(0, 0.3),
        )


def _cause(fault: Fault, rig: Rig) -> None:
    victim = fault.victim
    outward = [(victim, host) for host in range(len(rig.network.hosts)) if host != victim]
    inward = [(host, victim) for _, host in outward]
    match fault.kind:
        case Kind.KILL:
            rig.processes[victim].signal(signal.SIGKILL)
        case Kind.FREEZE:
            rig.processes[victim].signal(signal.SIGSTOP)
        case Kind.PARTITION:
            rig.network.drop(outward + inward)
        case Kind.ONE_WAY:
            rig.network.drop(outward if fault.outward else inward)
        case Kind.PAIR:
            rig.network.drop([(victim, fault.neighbour), (fault.neighbour, victim)])
        case Kind.TCP_RESET:
            rig.network.reset(victim, TCP_PORTS)
        case Kind.TCP_CUT:
            rig.network.drop(outward + inward, TCP_PORTS)


def _mend(fault: Fault, rig: Rig) -> None:
    victim = rig.processes[fault.victim]
    if fault.kind is Kind.KILL:
        rig.start_member(fault.victim)
    elif fault.kind is Kind.FREEZE:
        victim.signal(signal.SIGCONT)
        if fault.victim in rig.witnesses():
            victim.expect(rig.ERROR)  # A rank that wakes up must learn that it was given up.
    elif not fault.kind.spares_the_member:
        rig.network.heal()


def _ride_out(rig: Rig, witness: Process, settled: float) -> tuple[list[Line], Line]:
    """Returns the errors, if any call was affected, and the first sure sign that work goes on."""
    errors: list[Line] = []
    reports: list[Line] = []
    # The first report may tell of steps from before the fault.
    while len(reports) < 2:
        line = rig.next_news(witness)
        if line.text.startswith(rig.ERROR):
            errors.append(line)
        elif line.time > settled:
            reports.append(line)
    return errors, reports[-1]


def _complaint(fault: Fault, rig: Rig, host: int, error: str) -> str | None:
    suspects = [fault.victim, *([fault.neighbour] if fault.kind is Kind.PAIR else [])]
    # To a rank that is cut off, it is the others that have gone.
    if host != fault.victim and not any(rig.name_of(member) in error for member in suspects):
        return "did not name the victim"
    if not fault.kind.spares_the_member and not _AWAITED.search(error):
        return "did not say what was awaited"
    return None


def inject(fault: Fault, rig: Rig) -> Outcome:
    rig.start(fault.replicas, may_fall_back=fault.kind.spares_the_member)
    time.sleep(fault.delay)
    start = end = time.monotonic()
    _cause(fault, rig)
    for witness in rig.witnesses().values():
        witness.catch_up()
    settled = time.monotonic()  # Any line from now on was written after the fault.

    said = []
    for host, witness in rig.witnesses().items():
        if host == fault.victim and fault.kind in (Kind.KILL, Kind.FREEZE):
            continue
        if fault.kind.spares_the_member:
            errors, last = _ride_out(rig, witness, settled)
        else:
            last = witness.expect(rig.ERROR)
            errors = [last]
        end = max(end, (errors or [last])[-1].time)
        for error in errors:
            if error.time < start:
                raise witness.broke("failed before the fault")
            if complaint := _complaint(fault, rig, host, error.text):
                raise witness.broke(f"{complaint} in {error.text!r}")
            said.append(error.text)

    time.sleep(fault.linger)
    _mend(fault, rig)
    rig.recover(members_were_lost=not fault.kind.spares_the_member)
    rig.network.heal()
    for process in rig.processes.values():
        process.require_running()
    return Outcome(end - start, said)
