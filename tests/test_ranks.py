"""Several processes: under torchrun on loopback, and apart in one study."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sketchrec.losses.gan import travel_loss
from sketchrec.plugins import METHODS
from tests.support import TINY

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and a loopback device")


@pytest.fixture
def options(manifest):
    return [*TINY, "--manifest", str(manifest), "--steps", "3"]


def torchrun(*arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run(
        [sys.executable, *launcher, "--local-addr", "127.0.0.1", *map(str, arguments)],
        env=os.environ | loopback | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_two_ranks_keep_equal_weights_stop_together_and_resume(options):
    ran = torchrun("-m", "tests.two_ranks", *options, "--folds", 1, "--method", "wo-spt")
    assert ran.returncode == 0, ran.stderr
    first, second = (torch.load(f"rank{rank}/seen.pt") for rank in (0, 1))

    assert len(first["weights"]) == 6 + 2 + 4
    assert first["weights"] == second["weights"]
    assert len(set(first["weights"])) == 6
    assert first["weights"][:6] == first["weights"][6:]
    for own, other in zip(first["people"], second["people"], strict=True):
        assert len(own) == len(other) == 2
        assert not set(own) & set(other)

    assert first["gloo_threads"] == second["gloo_threads"] == []  # they could abort at exit
    assert first["statuses"] == second["statuses"] == [0, 128 + signal.SIGINT, 0, 1]
    for line in ("saved at step 2", "resuming after step 2 of 6", "another configuration"):
        assert ran.stderr.count(line) == 1
    assert [path.name for path in Path("rank1").iterdir()] == ["seen.pt"]
    for name in ("model.safetensors", "log.jsonl"):
        whole, stopped = (Path("rank0", out, "wo-spt/fold1", name) for out in ("whole", "stopped"))
        assert whole.read_bytes() == stopped.read_bytes()

    # A pairwise loss over rows that the ranks share out has the gradient of the whole batch.
    weight, rows = first["weight"].detach().requires_grad_(), first["rows"]
    travel_loss(rows @ weight, rows, torch.arange(len(rows))).backward()
    torch.testing.assert_close(first["gradient"], weight.grad)


@pytest.mark.skipif("plus" not in METHODS, reason="needs plus")
def test_plus_trains_on_two_ranks(options):
    ran = torchrun(ROOT / "train.py", *options, "--folds", 1, "--method", "plus")
    assert ran.returncode == 0, ran.stderr
    results = json.loads(Path("runs/faces/plus/results.json").read_text())
    assert results["devices"][0].startswith("cpu (1 threads) x 2")


def test_processes_that_share_out_a_study_make_one_table(options):
    command = [sys.executable, ROOT / "train.py", *options]
    shares = (["hog", "baseline", "--folds", "1"], ["hog", "baseline", "--folds", "2"])
    processes = [subprocess.Popen([*command, "--method", *share]) for share in shares]
    assert [process.wait(300) for process in processes] == [0, 0]
    for method in ("hog", "baseline"):
        results = json.loads(Path("runs/faces", method, "results.json").read_text())
        assert results["folds"] == [1, 2]
        assert method in Path("runs/faces/report.html").read_text(encoding="utf-8")
