"""ESS a second at default settings against NUTS, on two targets of hundreds of dimensions.

python benchmarks/large.py [epilepsy] [normal]

NUTS takes minutes on the normal even for 4 x (300 + 200) draws, so its figure there is from one such run, with its
few seconds of compiling.
"""

import sys
from pathlib import Path

import harness
import numpy as np
import targets

import mcjax
from mcjax.target.density import Target

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import epilepsy


def default(density, init):
    return lambda seed: mcjax.sample(density, init, ess=10_000, seed=seed).draws


def rows(names):
    if "epilepsy" in names:
        target = Target.of(epilepsy.model_b, epilepsy.INIT_B, constraints=epilepsy.CONSTRAINTS_B)
        model = target.log_density, target.layout.checked(epilepsy.INIT_B)
        # The dense metric is left out: it is over ten times slower here.
        nuts = harness.four_chains(harness.numpyro_chain(*model, dense=False))
        mine, theirs = harness.ess_rates({"mcjax": default(*model), "NUTS": nuts}).values()
        yield (
            "ESS a second, epilepsy model B",
            "NumPyro NUTS",
            "2x",
            f"{mine / theirs:.1f}x ({mine:,.0f}, {theirs:,.0f})",
        )
    if "normal" in names:
        model = targets.ill_conditioned(np.random.default_rng(0), 500)[:2]
        (mine,) = harness.ess_rates({"mcjax": default(*model)}).values()
        found = []
        for name, nuts in harness.numpyro_nuts(*model, warmup=300, draws=200).items():
            seconds, draws = harness.timed(nuts, 1)
            r_hat, ess = harness.r_hat_and_ess(draws)
            found.append(
                (
                    ess.min() / seconds * (r_hat.max() < 1.01),
                    f"{name} R-hat {r_hat.max():.1f}",
                )
            )
        verdict = f"{mine / max(found)[0]:,.1f}x" if max(found)[0] else "NUTS does not converge"
        measured = f"{verdict} (mcjax {mine:,.0f}; {'; '.join(text for _, text in found)})"
        yield "ESS a second, ill-conditioned normal, d = 500", "NumPyro NUTS", "2x", measured


def main(names=()):
    return harness.report(rows(names or ("epilepsy", "normal")))


if __name__ == "__main__":
    main(sys.argv[1:])
