"""The posterior of each column and pair, drawn by the one runner."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mcjax.censored import density
from mcjax.censored.estimation import climb
from mcjax.censored.independence import StandardNormal, is_nearly_normal
from mcjax.censored.models import batches
from mcjax.censored.newton import EDGE
from mcjax.censored.packing import Job, is_table, pack
from mcjax.censored.studies import Study
from mcjax.kernels.adaptive import adaptive_metropolis
from mcjax.results.result import ConvergenceWarning
from mcjax.run.many import sample_many
from mcjax.run.sample import sample

MOST_KEPT = 10_000  # models; the draws of more would take gigabytes, so only their summaries stay
FEW_TABLES = 64  # so few go with the other models, which is quicker than compiling their own route
LONG_RUN = 8000  # effective draws
MOST_DRAWS = 50  # for each chain, times the ESS wanted


def sample_pairwise(studies: Sequence[Study], ess: float, seed: int, progress: bool | None) -> None:
    """Give each study the posterior of every model that has one."""
    jobs = _jobs(studies)
    tabular = [is_table(job.solution.model) for job in jobs]
    if not all(tabular) and sum(tabular) <= FEW_TABLES:
        tabular = [False] * len(jobs)
    streams = (int(word) for word in np.random.SeedSequence(seed).generate_state(len(jobs)))
    for as_table in (True, False):
        alike = [job for job, table in zip(jobs, tabular, strict=True) if table == as_table]
        for batch in batches([job.solution.model for job in alike], least=256, waste=8, budget=2**25):
            _sample([alike[i] for i in batch], as_table, ess=ess, seed=next(streams), progress=progress)
            for i in batch if len(jobs) > MOST_KEPT else ():
                alike[i].study.draws.clear()


def _sample(jobs: list[Job], as_table: bool, **options: Any) -> None:
    """Try the cheapest way that may work, and hand on to the next whatever it does not settle."""
    ess = options["ess"]
    if np.mean([is_nearly_normal(job.peak) for job in jobs]) > 0.9:
        chains = (
            8 if len(jobs) > 1 else 256 if jax.default_backend() != "cpu" else 128 if ess >= LONG_RUN else 16
        )
        plan = {"chains": chains, "warmup": 16, "max_draws": int(max(8 * ess / chains, 1024))}
        results = _run(density.quick, jobs, as_table, kernel=StandardNormal(), **plan, **options)
        jobs = _record_if(results, lambda result: result.converged and not result.nan_count, jobs)
    options["max_draws"] = int(MOST_DRAWS * max(ess, 400))
    jobs = _record_if(
        _run(density.quick, jobs, as_table, **options), lambda result: not result.nan_count, jobs
    )
    for job in _record_if(_run(density.accurate, jobs, as_table, **options), lambda result: True, jobs):
        job.solution.status, job.solution.note = "not converged", "its posterior could not be sampled."


def _run(log_density: Callable[..., Any], jobs: list[Job], as_table: bool, **options: Any) -> Any:
    if not jobs:
        return []
    data = pack(jobs, as_table)
    start = np.zeros(data.centre.shape[1])
    options = {"kernel": adaptive_metropolis(np.eye(len(start))), "keep": density.reported} | options
    if len(jobs) > 1:
        return quietly(sample_many, log_density, start, data, **options)
    try:
        return [quietly(sample, log_density, start, jax.tree.map(lambda part: part[0], data), **options)]
    except ValueError:
        if log_density is density.accurate:
            raise
        return [None]  # the quick density is NaN even at the start


def _record_if(results: Any, sound: Callable[[Any], bool], jobs: list[Job]) -> list[Job]:
    """Returns the jobs that are left."""
    left = []
    for job, result in zip(jobs, results, strict=True):
        if result is not None and result.draws is not None and sound(result):
            _record(job, result)
        else:
            left.append(job)
    return left


def quietly(run: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Sample in float64. A fit reports failure itself, under the names that its user knows."""
    with jax.enable_x64(True), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return run(*arguments, **options)


def _jobs(studies: Sequence[Study]) -> list[Job]:
    found = [
        (study, key, pair)
        for study in studies
        for key, pair in study.pairs.items()
        if pair.status in ("ok", "boundary")
    ]
    # Where the likelihood has no clear peak, the prior on rho gives the posterior one.
    vague = [pair for *_, pair in found if not pair.regular or pair.covariance[0, 0] > 0.25]
    starts = [np.append(pair.at[0].clip(-3, 3), pair.at[1:]) for pair in vague]
    peaks = dict(zip(vague, climb([pair.model for pair in vague], starts, rho_prior=True), strict=True))
    jobs = []
    for study, key, pair in found:
        peak = peaks.get(pair, pair)
        if peak.status == "ok" and abs(peak.at[0]) < EDGE:
            jobs.append(Job(study, pair, peak, study.rho_name(*key), pair is study.whole))
    covered = {job.study for job in jobs if job.with_margins}
    return jobs + [
        Job(s, each, each, "", True) for s in studies if s not in covered for each in s.singles.values()
    ]


def _record(job: Job, result: Any) -> None:
    names, _, _, origins = job.solution.model.parameters(job.with_margins)
    draws = np.add(np.moveaxis(result.draws, -1, 0)[: len(names)], origins[:, None, None], order="C")
    if job.rho_name:
        names, draws[0] = [job.rho_name, *names[1:]], np.tanh(draws[0])
    job.study.record(names, draws, result)
