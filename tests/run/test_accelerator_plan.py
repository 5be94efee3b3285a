"""What the runner does differently on an accelerator, run on a CPU."""

import numpy as np
import pytest
from models import INIT, OBSERVED, POSITIVE_SIGMA, assert_moments, fit_normal, normal_model

import mcjax
from mcjax.core.devices import Devices
from mcjax.run.tuner import Tuner


@pytest.fixture(autouse=True)
def as_on_an_accelerator(monkeypatch):
    for kind, name in [(Devices, "on_cpu"), (Tuner, "on_host")]:
        monkeypatch.setattr(kind, name, property(lambda self: False, lambda self, value: None), raising=False)


@pytest.mark.parametrize("options", [{}, {"kernel": mcjax.hmc(), "thin": 3}])
def test_a_run_in_fixed_blocks_with_compiled_tuning(options):
    result = fit_normal(**options)
    assert len(result.draws["mu"]) == 256
    assert_moments(result, OBSERVED.mean(), OBSERVED.std() / 17**0.5, of=lambda p: p["mu"])


def test_a_batch():
    batch = mcjax.sample_many(normal_model, INIT, OBSERVED + np.arange(3)[:, None], POSITIVE_SIGMA, seed=0)
    mean, sd, _, ess = (part[:, 0] for part in batch.moments[1:])
    assert batch.converged.all() and (abs(mean - OBSERVED.mean() - np.arange(3)) < 4.5 * sd / ess**0.5).all()
