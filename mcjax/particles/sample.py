"""`sample`: from a system and a temperature to a result."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from mcjax.core.checks import whole_number
from mcjax.particles.cells import CellGrid
from mcjax.particles.ensemble import RECORDED, Conditions, Ensemble, Extras
from mcjax.particles.kernel import CANCELLATION, ParticleSweep
from mcjax.particles.start import Landscape
from mcjax.particles.system import System, positive_number
from mcjax.results.batch import Batch
from mcjax.results.result import Result
from mcjax.run.many import sample_many
from mcjax.run.sample import sample as sample_one
from mcjax.target.layout import Layout

CHAINS = 4


def sample(
    system: System,
    temperature: float | Sequence[float] = 1.0,
    seed: int | Array | None = None,
    *,
    observables: Mapping[str, Callable[[Array], Any]] | None = None,
    configurations: bool = False,
    start: Any = None,
    chains: int | None = None,
    thin: int = 10,
    **options: Any,
) -> Result | Batch:
    """Draw from exp(-H / temperature), in float64, until what is recorded has converged.

    The result's `draws` hold "energy" (H) and "mean_distance"; in a box also "pressure" and "g", which
    is g(r) at `system.radii`.

    Args:
        system: the particles.
        temperature: in units of energy. A sequence gives a `Batch`, with a result for each.
        seed: an integer or a JAX key. None draws one, which the result records.
        observables: by name, pure JAX functions of one configuration (n, dim), to record as well.
        configurations: also store each draw's "positions", (n, dim).
        start: one configuration, or one for each chain. By default each chain has its own shaken lattice.
        chains: independent replicas; 4 by default.
        thin: sweeps for each draw. A sweep offers each particle at most one move.
        options: as for `mcjax.sample`: `warmup` (in sweeps), `draws`, `ess`, `max_draws`,
            `progress`, `checkpoint`, `checkpoint_every`, `moments_only` and `devices`.
    """
    if not isinstance(system, System):
        raise TypeError(f"system must be a mcjax.particles.System, not {type(system).__name__}")
    if taken := sorted({"init", "inits", "starts", "data", "constraints", "kernel", "keep"} & set(options)):
        raise TypeError(
            f"particles.sample takes no {taken[0]}=: see start=, observables= and configurations="
        )
    several = np.ndim(temperature) > 0
    listed: Any = temperature if several else [temperature]
    temperatures = np.array([positive_number("temperature", value) for value in listed])
    if not len(temperatures):
        raise ValueError("the list of temperatures is empty")
    extras = Extras(_checked_observables(observables or {}), bool(configurations))

    with jax.enable_x64(True):
        landscape = Landscape(system)
        starts, rough = _starts(landscape, temperatures, start, chains)
        conditions = Conditions.of(system, temperatures.min())
        reach = system.cutoff and max([system.cutoff, *(s.distance + s.window for s in conditions.steps)])
        grid = CellGrid.fitted(starts[0].T, system.box, reach)
        if several:
            conditions = jax.tree.map(lambda leaf: np.stack([leaf] * len(temperatures)), conditions)
            conditions = conditions._replace(temperature=temperatures)
        keep = extras if extras.observables or configurations else None
        target = Ensemble(
            None,
            Layout.of(starts[0]),
            conditions,
            keep,
            system=system,
            grid=grid,
            flat=landscape.is_flat(starts),
        )
        run: Any = sample_many if several else sample_one
        kernel = ParticleSweep(rough)
        return run(target, starts[0], kernel=kernel, starts=starts, thin=thin, seed=seed, **options)


def _checked_observables(observables: Any) -> tuple:
    if not isinstance(observables, Mapping):
        raise TypeError(
            'observables must be a dictionary of functions, such as {"height": lambda x: x[:, 2].mean()}'
        )
    for name, function in observables.items():
        if not isinstance(name, str) or not callable(function):
            raise TypeError(f"observables must map names to functions, not {name!r} to {function!r}")
        if name in RECORDED:
            raise ValueError(
                f"the name {name!r} is taken by a built-in quantity: call the observable something else"
            )
    return tuple(observables.items())


def _starts(
    landscape: Landscape, temperatures: np.ndarray, start: Any, chains: int | None
) -> tuple[np.ndarray, bool]:
    """A configuration for each chain, and whether any has an energy so high as to swamp later changes."""
    system = landscape.system
    if system.box is None:
        landscape.check_confinement(temperatures.max())
    count = CHAINS if chains is None else whole_number("chains", chains, 1)
    if start is None:
        starts = landscape.starts(temperatures.max(), count)
    else:
        starts = system.checked(start, "start")
        if starts.ndim > 3 or (starts.ndim == 3 and chains not in (None, len(starts))):
            raise ValueError(
                f"start must be one configuration or one for each chain, but has shape {starts.shape}"
            )
        starts = starts if starts.ndim == 3 else np.tile(starts, (count, 1, 1))
    starts = starts if system.box is None else starts % system.box
    if start is None:
        return starts, False
    energies = system.energy(starts)
    if not np.isfinite(energies).all():
        raise ValueError(
            f"the start has an energy of {energies[~np.isfinite(energies)][0]}: two particles overlap, "
            "or one is where the field is not finite. Leave start= out to have one made"
        )
    return starts, bool(energies.max() > CANCELLATION * system.n * temperatures.min())
