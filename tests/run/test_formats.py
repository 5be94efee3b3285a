"""What users stored with any release opens in this one. The files were written under JAX 0.10.2."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from models import fit_normal
from stored_runs import RUNS

import mcjax

STORED = Path(__file__).parents[1] / "formats"


def stored_draws(folder, name):
    """The first leaf, as (chain, draw)."""
    with np.load(folder / f"{name}.state.npz") as state:
        segments = json.loads(state["record"].tobytes())["segments"]
    parts = [np.load(folder / segment["file"])["0"] for segment in segments]
    return (
        np.concatenate([part.reshape(len(part), -1, part.shape[-1])[:, 0] for part in parts]).T
        if parts
        else None
    )


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_opens_with_all_its_draws_and_goes_on(name, version, tmp_path):
    (run, mean), folder = RUNS[name], shutil.copytree(STORED / version / name, tmp_path / "run")
    before = stored_draws(folder, "group-1" if name == "batch" else "run")
    with jax.enable_x64(name != "float32"):
        result, again = (run(checkpoint=folder, draws=6400) for _ in range(2))
    if name == "batch":
        result, again = result[2], again[2]
    assert result.converged and json.loads((folder / "mcjax.json").read_text())["format"] == 2
    assert abs(result.moments.mean[0] - mean) < 4.5 * result.moments.sd[0] / result.moments.ess[0] ** 0.5
    np.testing.assert_equal((again.draws, again.moments), (result.draws, result.moments))
    assert (before is None) == (name in ("warming", "moments"))
    if before is not None:
        draws = jax.tree.leaves(result.draws)[0]
        np.testing.assert_array_equal(draws[:, : before.shape[1]], before)
        # The running sums went on from the stored ones. They may cover a few more draws than were asked for.
        assert result.moments.mean[0] == pytest.approx(
            draws.mean(dtype=float), abs=0.01 * draws.std(dtype=float)
        )
        assert result.moments.sd[0] == pytest.approx(draws.std(dtype=float), rel=0.01)


@pytest.mark.filterwarnings("ignore::mcjax.ConvergenceWarning")
def test_a_result_of_format_1_opens_and_agrees_with_its_checkpoint(tmp_path):
    stored = mcjax.load(STORED / "1" / "result.nc")
    assert stored.draws["mu"].shape == (2, 64) and stored.seed == 0 and not stored.converged
    np.testing.assert_allclose(stored.moments.mean, [stored.draws[name].mean() for name in ("mu", "sigma")])
    shutil.copytree(STORED / "1" / "checkpoint", tmp_path / "run")
    resumed = fit_normal(np.arange(20.0), draws=64, checkpoint=tmp_path / "run")  # it knows its two chains
    np.testing.assert_equal((resumed.draws, resumed.log_density), (stored.draws, stored.log_density))
    np.testing.assert_allclose(resumed.moments[1:3], stored.moments[1:3])
    assert (
        resumed.acceptance == pytest.approx(stored.acceptance)
        and resumed.settings["warmup"] == stored.settings["warmup"]
    )
