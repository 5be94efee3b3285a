"""ESS a second of the default `sample(ess=10_000)` against NUTS with 4 x (1,000 + 2,500) draws on all cores.

python benchmarks/posteriors.py [--all-peers] [NAME ...]

`--all-peers` adds BlackJAX's NUTS, nutpie and emcee, and takes many times as long.
"""

import sys

import harness
import numpy as np
import targets

import mcjax


def rows(names, all_peers):
    ratios = []
    for name, (density, init) in (targets.reference() | targets.own()).items():
        if names and name not in names:
            continue
        samplers = {"mcjax": lambda seed, f=density, x=init: mcjax.sample(f, x, ess=10_000, seed=seed).draws}
        samplers |= harness.numpyro_nuts(density, init)
        if all_peers:
            others = {
                "BlackJAX": harness.blackjax_nuts,
                "nutpie": harness.nutpie_nuts,
                "emcee": harness.emcee_walkers,
            }
            samplers |= {peer: build(density, init) for peer, build in others.items()}
        rates = harness.ess_rates(samplers)
        ratios.append(np.divide(rates["mcjax"], max(rates["NumPyro diagonal"], rates["NumPyro dense"])))
        detail = ", ".join(f"{peer} {rate:,.0f}" for peer, rate in rates.items())
        yield f"ESS a second, {name}", "NumPyro NUTS", "2x", f"{ratios[-1]:.1f}x ({detail})"
    summary = f"{np.median(ratios):.1f}x, and {min(ratios):.1f}x at worst"
    yield f"ESS a second, median of {len(ratios)}", "NumPyro NUTS", "4.2x", summary


def main(arguments=()):
    return harness.report(
        rows([name for name in arguments if name != "--all-peers"], "--all-peers" in arguments)
    )


if __name__ == "__main__":
    main(sys.argv[1:])
