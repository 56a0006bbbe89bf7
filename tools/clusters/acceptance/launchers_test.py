"""Two ranks under each real launcher, on a machine of their own."""

import json
import os
import secrets
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tools.clusters.acceptance import perceptron
from tools.faults.process import PATIENCE

TOOLS = Path(__file__).parents[2]
PEERS = [TOOLS / "clusters/isolate", TOOLS / "toolchain/run", "peers"]
LAUNCHERS = {
    "mpirun": [*PEERS, "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"],
    "srun": [TOOLS / "clusters/slurm", "srun", "-n", "2"],
    "torchrun": [*PEERS, "torchrun", "--nproc-per-node", "2", "--no-python"],
}

ALL_REDUCE = """
import numpy, tensorweft
with tensorweft.Group.from_env() as group:
    total = group.all_reduce(numpy.arange(1000) * 10**group.rank)
    numpy.save(f"rank{group.rank}-of-{group.size}", total)
"""

# Kills rank $1 once training is under way. It hides that from the launcher, which would otherwise
# end the job by itself: the other rank has to notice.
KILL_A_RANK = """
victim=$1
shift
[ "$OMPI_COMM_WORLD_RANK$SLURM_PROCID$RANK" = "$victim" ] || exec "$@"
"$@" &
until [ -e checkpoint/weft-checkpoint.json ]; do kill -0 $! && sleep 0.05 || exit 0; done
kill -KILL $! && touch killed
"""


@pytest.fixture
def folder(tmp_path):
    perceptron.write(tmp_path)
    return tmp_path


@pytest.fixture
def run(folder):
    def run(*command, succeeds=True):
        variables = {name: os.environ[name] for name in ("PATH", "WEFT_CACHE_DIR")}
        variables |= {"HOME": str(folder), "WEFT_TOKEN": secrets.token_hex(32)}
        result = subprocess.run(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
            check=False,
        )
        assert (result.returncode == 0) == succeeds, result.stderr
        return result

    return run


@pytest.fixture(params=LAUNCHERS)
def launcher(request):
    return LAUNCHERS[request.param]


def errors(result):
    return [line for line in result.stderr.splitlines() if line.startswith("error: ")]


def test_runs_a_model_split_over_the_ranks(run, launcher, weft, folder):
    result = run(*launcher, weft, *perceptron.RUN)
    report = perceptron.check_run(folder, result.stdout, stages=2)
    assert [edge["transport"] for edge in report["edges"]] == ["shm"]


# Either flag is an error with only one worker.
@pytest.mark.parametrize("split", [f"--pin={perceptron.LAST_NODE}=1", "--replicas=2"])
def test_trains(run, launcher, weft, folder, split):
    result = run(*launcher, weft, *perceptron.TRAIN_AND_SAVE, split)
    perceptron.check_training(folder, result.stdout)


def test_a_log_is_plain_text_although_mpirun_gives_ranks_a_terminal(run, weft):
    log = run(*LAUNCHERS["mpirun"], weft, *perceptron.TRAIN).stdout
    assert "epoch 1/1" in log
    assert "\x1b" not in log


def test_python_forms_a_group(run, launcher, package, folder):
    run(*launcher, "env", f"PYTHONPATH={package}", sys.executable, "-c", ALL_REDUCE)
    for rank in range(2):
        np.testing.assert_array_equal(
            np.load(folder / f"rank{rank}-of-2.npy"), np.arange(1000) * 11
        )


@pytest.mark.parametrize("victim", ["0", "1"])
def test_a_rank_that_dies_fails_the_job(run, launcher, weft, folder, victim):
    endless = [*perceptron.TRAIN, "--epochs", "1000000", "--checkpoint", "checkpoint"]
    result = run(*launcher, "sh", "-c", KILL_A_RANK, "sh", victim, weft, *endless, succeeds=False)
    assert (folder / "killed").exists(), result.stderr
    (error,) = errors(result)
    assert f"rank {victim}" in error or f"worker {victim}" in error


def test_bad_input_on_the_first_rank_fails_the_job(run, launcher, weft, folder):
    (folder / "inputs.npz").unlink()
    result = run(*launcher, weft, *perceptron.RUN, succeeds=False)
    assert any("inputs.npz" in error for error in errors(result))


def test_a_batch_script_is_no_rank_but_its_steps_are(run, weft, folder):
    command = shlex.join([str(weft), *perceptron.RUN])
    script = f"{command} >alone.json && srun {command} >split.json"
    # sbatch --wait would look only every few seconds.
    submit = 'sbatch -n 2 --wrap "$1" && while squeue --noheader | grep -q .; do sleep 0.1; done'
    run(TOOLS / "clusters/slurm", "sh", "-c", submit, "sh", script)
    assert len(json.loads((folder / "alone.json").read_text())["workers"]) == 1
    perceptron.check_run(folder, (folder / "split.json").read_text(), stages=2)
