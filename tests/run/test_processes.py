"""Real kills, several devices and several hosts."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from models import OBSERVED


def start(folder, *arguments):
    return subprocess.Popen(
        [sys.executable, Path(__file__).with_name("job.py"), folder / "checkpoint", *arguments]
    )


def status(folder):
    with np.load(folder / "checkpoint" / "run.state.npz") as file:
        return {
            "step": file["step"],
            "warming": "chains.sums.draws" not in file,
            "done": "figures.ess" in file,
        }


def check_found(folder, rank=0, shards=None):
    found = dict(np.load(folder / f"found-{rank}.npz"))
    np.testing.assert_array_equal(found["resumed"], found["unbroken"])
    assert len(found["resumed"]) == 13 and found["problem"] == "None"
    error = OBSERVED.std() / 17**0.5 / 1000**0.5  # at the least ESS asked for
    assert abs(found["resumed"].mean() - OBSERVED.mean()) < 4.5 * error
    if shards:
        assert found["shards"] == shards and found["batch converged"].all()
        np.testing.assert_allclose(found["batch means"], OBSERVED.mean() + np.arange(5) / 5, atol=4.5 * error)
    return found


def test_a_run_killed_again_and_again_ends_with_the_draws_of_an_unbroken_one(tmp_path):
    assert start(tmp_path, "--when", "warm-up").wait(120) == -signal.SIGKILL
    assert status(tmp_path)["warming"] and status(tmp_path)["step"] > 0
    assert start(tmp_path, "--when", "writing").wait(120) == -signal.SIGKILL
    assert (tmp_path / "checkpoint" / ".run.state.npz.partial").exists()
    before = status(tmp_path)["step"]
    assert (
        start(tmp_path, "--when", "sampling", "--signal", "SIGTERM", "--every", "999").wait(120)
        == -signal.SIGTERM
    )
    assert status(tmp_path)["step"] > before and not status(tmp_path)["done"]
    assert start(tmp_path).wait(120) == 0
    check_found(tmp_path)


def test_four_devices_share_counts_that_do_not_divide(tmp_path):
    assert start(tmp_path, "--devices", "4").wait(200) == 0
    check_found(tmp_path, shards=4)


def test_two_hosts_resume_after_one_is_killed(tmp_path):
    def pair(*fate):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = str(probe.getsockname()[1])
        return start(tmp_path, "--rank", "0", "--port", port), start(
            tmp_path, "--rank", "1", "--port", port, *fate
        )

    hosts = pair("--when", "sampling")
    try:
        assert hosts[1].wait(200) == -signal.SIGKILL
        hosts[0].kill()  # as a scheduler would
        hosts[0].wait()
        assert not status(tmp_path)["warming"] and not status(tmp_path)["done"]
        hosts = pair()
        assert [host.wait(200) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    np.testing.assert_equal(check_found(tmp_path, 0, shards=2), check_found(tmp_path, 1, shards=2))


def test_a_density_with_batched_linear_algebra_does_not_deadlock_the_threads():
    script = """
import jax, jax.numpy as jnp, numpy as np, mcjax
x = np.linspace(0, 10, 60)
def gaussian_process(p):
    covariance = jnp.exp(p[0] - (x[:, None] - x) ** 2 / 2) + (0.1 + jnp.exp(p[1])) * jnp.eye(60)
    return jax.scipy.stats.multivariate_normal.logpdf(np.sin(x), np.zeros(60), covariance) - p @ p / 2
assert mcjax.sample(gaussian_process, np.zeros(2), kernel=mcjax.random_walk(0.5), draws=1000, seed=0).acceptance > 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
