"""A model on three hosts, of which only the first has its files."""

import itertools
import secrets
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tools.clusters.acceptance import perceptron
from tools.clusters.acceptance.hosts import Host, finish
from tools.faults.network import Network
from tools.faults.process import PATIENCE

ROOT = Path(__file__).parents[3]
TOKEN = secrets.token_hex(32)


@pytest.fixture
def hosts(tmp_path, package):
    network = Network(3, shared=False)
    made = [Host(i, own, tmp_path / str(i), package) for i, own in enumerate(network.hosts)]
    perceptron.write(made[0].data)
    yield made
    for host in made:
        host.close()
    network.close()


def check_run(hosts, printed):
    report = perceptron.check_run(hosts[0].data, printed, stages=3)
    for worker in report["workers"][1:]:
        assert worker["weight_bytes_streamed"] == worker["weight_bytes"]
    for edge in report["edges"]:
        assert edge["transport"] == "tcp"
        assert "shm" in str(edge["rejected_transports"])
    assert not [file for host in hosts[1:] for file in host.data.iterdir()]


def test_a_host_sees_no_files_or_memory_of_another(hosts):
    script = "touch /tmp/mark /dev/shm/mark && ipcmk --shmem 1 >/dev/null && echo && sleep 600"
    assert hosts[0].start(["sh", "-c", script], {}).stdout.readline() == "\n"
    script = "find /data /tmp /dev/shm -name mark -o -name model.onnx; sed 1d /proc/sysvipc/shm"
    assert finish(hosts[1].start(["sh", "-c", script], {})) == ""


class Job:
    """Does with the shipped manifest what Kubernetes would."""

    def __init__(self, hosts):
        service, job = yaml.safe_load_all((ROOT / "deploy/job.yaml").read_text())
        template = job["spec"]["template"]
        assert job["spec"]["completionMode"] == "Indexed"
        assert job["spec"]["completions"] == job["spec"]["parallelism"] == len(hosts)
        # Without all three, the pods have no names.
        assert service["spec"]["clusterIP"] == "None"
        assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
        assert service["metadata"]["name"] == template["spec"]["subdomain"]

        (self._container,) = template["spec"]["containers"]
        assert self._container["workingDir"] == "/data"
        self._hosts = hosts
        self._domain = template["spec"]["subdomain"]
        self.pods = {}
        for index, host in enumerate(hosts):
            host.name = f"{job['metadata']['name']}-{index}"
            host.learn(
                host.address, f"{host.name}.{self._domain}.default.svc.cluster.local", host.name
            )

    def publish_names(self):
        for host in self._hosts:
            for other in self._hosts:
                host.learn(other.address, f"{other.name}.{self._domain}")

    def start(self, *indices, command=None):
        secret = f"{TOKEN}\n"  # As kubectl reads it from a file.
        variables = {
            entry["name"]: secret
            if "secretKeyRef" in entry.get("valueFrom", {})
            else entry["value"]
            for entry in self._container["env"]
        }
        command = command or self._container["command"] + self._container["args"]
        for index in indices:
            host = self._hosts[index]
            own = {"JOB_COMPLETION_INDEX": str(index), "HOSTNAME": host.name}
            self.pods[index] = host.start(command, variables | own)

    def finish(self):
        """What the pods printed."""
        return "".join(finish(self.pods[index]) for index in range(len(self._hosts)))


def test_a_job_whose_first_pod_starts_before_any_name_resolves(hosts):
    job = Job(hosts)
    job.start(0, 2)
    hosts[2].await_failed_lookup()
    job.publish_names()
    job.start(1)
    check_run(hosts, job.finish())


def test_a_job_whose_first_pod_starts_last(hosts):
    job = Job(hosts)
    job.start(2)
    hosts[2].await_failed_lookup()
    job.publish_names()
    job.start(1)
    for host in hosts[1:]:
        host.await_refused_call()
    job.start(0)
    check_run(hosts, job.finish())


def test_a_job_trains(hosts):
    job = Job(hosts)
    job.publish_names()
    pin = ["--pin", f"{perceptron.LAST_NODE}=2"]
    job.start(1, 0, 2, command=["weft", *perceptron.TRAIN_AND_SAVE, *pin])
    perceptron.check_training(hosts[0].data, job.finish())


def test_a_job_that_is_deleted_saves_and_ends(hosts):
    job = Job(hosts)
    job.publish_names()
    train = ["weft", *perceptron.TRAIN, "--checkpoint", "checkpoint"]
    job.start(0, 1, 2, command=[*train, "--epochs", "1000000", "--checkpoint-every", "1000000"])
    assert any(line.startswith("epoch") for line in job.pods[0].stdout)
    for host in reversed(hosts):
        host.terminate()
    # The kernel spares process 1 the signals that it does not handle, even those that it raises.
    for pod in job.pods.values():
        pod.communicate(timeout=PATIENCE)
        assert pod.returncode != 0
    assert (hosts[0].data / "checkpoint/weft-checkpoint.json").exists()


def test_a_job_forms_a_group_in_python(hosts, package):
    program = """
import numpy, tensorweft
with tensorweft.Group.from_env() as group:
    print(group.rank, *group.all_reduce(numpy.array([10**group.rank])))
"""
    job = Job(hosts)
    command = ["env", f"PYTHONPATH={package}", sys.executable, "-c", program]
    job.start(0, 2, command=command)
    hosts[2].await_failed_lookup()
    job.publish_names()
    job.start(1, command=command)
    assert job.finish().splitlines() == ["0 111", "1 111", "2 111"]


@pytest.fixture(params=[False, True], ids=["plain", "own-name-is-loopback"])
def named_hosts(request, hosts):
    """Debian's installer gives a machine's own name a loopback address."""
    for host, other in itertools.product(hosts, repeat=2):
        host.learn("127.0.1.1" if request.param and host is other else other.address, other.name)
    return hosts


@pytest.fixture(scope="module")
def peers():
    """Where mpirun and torchrun are."""
    which = [ROOT / "tools/toolchain/run", "peers", "which", "mpirun"]
    return Path(subprocess.check_output(which, text=True).strip()).parent


def test_torchrun_on_each_host(named_hosts, peers):
    torchrun = [peers / "torchrun", "--nnodes=3", "--master-addr=host0", "--no-python"]
    agents = [
        host.start([*torchrun, f"--node-rank={i}", "weft", *perceptron.RUN], {"WEFT_TOKEN": TOKEN})
        for i, host in enumerate(named_hosts)
    ]
    check_run(named_hosts, "".join(map(finish, agents)))


def test_mpirun_across_the_hosts(named_hosts, peers):
    first, *others = named_hosts
    # In place of ssh: it leaves the command for this test to start on the other host.
    agent = first.data / "agent"
    agent.write_text(
        '#!/bin/sh\nhost=$1; shift; echo "$*" >$host.new; mv $host.new $host; sleep 600'
    )
    agent.chmod(0o755)
    mpirun = [
        *[peers / "mpirun", "--allow-run-as-root", "--host", "host0,host1,host2"],
        *["--prtemca", "plm_ssh_agent", "/data/agent", "--prtemca", "plm_ssh_no_tree_spawn", "1"],
        *["--leave-session-attached", "-x", "WEFT_TOKEN"],
    ]
    job = first.start([*mpirun, "weft", *perceptron.RUN], {"WEFT_TOKEN": TOKEN})
    for host in others:
        host.start(["sh", "-c", first.await_file(host.name).read_text()], {})
    check_run(named_hosts, finish(job))


def test_the_variables_of_srun_on_each_host(named_hosts):
    """The real Slurm of these tests has only one node."""
    step = {"JOB_ID": "41", "STEP_ID": "0", "LOCALID": "0", "STEP_NODELIST": "host[0-2]"}
    step |= {"STEP_NUM_TASKS": "3", "STEP_NUM_NODES": "3", "STEP_TASKS_PER_NODE": "1(x3)"}
    tasks = []
    for i, host in enumerate(named_hosts):
        own = step | {"PROCID": str(i), "NODEID": str(i)}
        variables = {f"SLURM_{name}": value for name, value in own.items()}
        tasks.append(host.start(["weft", *perceptron.RUN], variables | {"WEFT_TOKEN": TOKEN}))
    check_run(named_hosts, "".join(map(finish, tasks)))


def test_workers_in_a_host_file(hosts):
    variables = {"WEFT_TOKEN": TOKEN}
    for host, port in zip(hosts, [7070, 7070, 7171], strict=True):
        worker = host.start(["weft", "worker", "--listen", f"0.0.0.0:{port}"], variables)
        assert worker.stdout.readline().startswith("listening on")
        host.learn(hosts[1].address, "second")
    lines = ["\ufeff# The lab", hosts[0].address, "", "  second  # new", f"{hosts[2].address}:7171"]
    (hosts[0].data / "hosts").write_bytes("\r\n".join(lines).encode())

    driver = hosts[0].start(["weft", *perceptron.RUN, "--cluster", "hosts"], variables)
    check_run(hosts, finish(driver))
