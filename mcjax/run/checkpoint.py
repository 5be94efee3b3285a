"""A folder from which a killed run resumes exactly.

`mcjax.json` holds the format version, the seed and what identifies the run. Each run in the folder has
`NAME.state.npz`, which is replaced whole at each save and lists the `NAME.draws-*.npz` files that hold its
draws. Those are written once, before the state that names them. Zip's checksums reveal damage.
"""

import dataclasses
import json
import os
import time
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mcjax.core.files import replacing
from mcjax.run.identity import digest, same_values
from mcjax.run.loop import Run, Status
from mcjax.run.placement import Placement
from mcjax.run.settings import Settings

FORMAT = 1
HEAD, LOCK = "mcjax.json", "mcjax.lock"
LENGTHS = ("draws", "ess", "max_draws")


class CheckpointError(ValueError):
    """The folder cannot be used for this run. It has been left as it was."""

    def __init__(self, folder: Path, reason: str) -> None:
        super().__init__(f"the checkpoint {folder} {reason}")


@dataclasses.dataclass
class Checkpoint:
    folder: Path
    every: float
    placement: Placement
    seed: int


@contextmanager
def opened(
    path: str | os.PathLike, every: float, placement: Placement, identity: dict, seed: int, seed_given: bool
) -> Iterator[Checkpoint]:
    """Hold the folder for this run, if it is new or was made by the same call."""
    if not every >= 0:
        raise ValueError(f"checkpoint_every must be a number of seconds, not {every!r}")
    folder = Path(path)
    with ExitStack() as held:
        try:
            if placement.leads:
                _claim(folder, held, {"format": FORMAT, "seed": seed, "identity": identity})
        except Exception:
            placement.agree(True)
            raise
        if placement.agree(False)[0]:
            raise CheckpointError(folder, "was refused by the first host")
        yield Checkpoint(
            folder, every, placement, _matched_seed(folder, identity, seed if seed_given else None)
        )


def _claim(folder: Path, held: ExitStack, head: dict) -> None:
    import filelock

    if folder.exists() and not (folder / HEAD).exists():
        if not folder.is_dir():
            raise CheckpointError(folder, "is a file, and must be a folder")
        if others := sorted({file.name for file in folder.iterdir()} - {LOCK, f".{HEAD}.partial"}):
            raise CheckpointError(folder, f"holds {others[0]} but no {HEAD}: choose a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held.enter_context(filelock.FileLock(folder / LOCK, timeout=0))
    except filelock.Timeout:
        raise CheckpointError(folder, "is in use by a live run") from None
    if not (folder / HEAD).exists():
        with replacing(folder / HEAD) as partial:
            partial.write_text(json.dumps(head, indent=1))


def _matched_seed(folder: Path, identity: dict, seed: int | None) -> int:
    with _reading(folder, HEAD):
        head = json.loads((folder / HEAD).read_text())
        if head["format"] > FORMAT:
            raise CheckpointError(folder, f"has format {head['format']}, which is newer than this mcjax")
        stored, stored_seed = {name: head["identity"][name] for name in identity}, int(head["seed"])
    for name, value in identity.items():
        by_value = name in ("log density", "keep function")
        if not (
            same_values(stored[name], value, identity["precision"]) if by_value else stored[name] == value
        ):
            was = f" ({stored[name]}, not {value})" if isinstance(stored[name], int | None) else ""
            raise _foreign(folder, name + was)
    if seed not in (None, stored_seed):
        raise _foreign(folder, f"seed ({stored_seed}, not {seed})")
    return stored_seed


def _foreign(folder: Path, difference: str) -> CheckpointError:
    return CheckpointError(
        folder, f"belongs to a run that differs in its {difference}: choose another folder"
    )


@contextmanager
def _reading(folder: Path, name: str) -> Iterator[None]:
    try:
        yield
    except CheckpointError:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        EOFError,
        NotImplementedError,
        zipfile.BadZipFile,
    ) as error:
        raise CheckpointError(folder, f"is damaged: {name} cannot be read ({error})") from error


class Saver:
    """Restores one run from the folder if it is there, and keeps it saved."""

    def __init__(self, checkpoint: Checkpoint, name: str, run: Run) -> None:
        self.checkpoint, self.folder, self.name, self.run = checkpoint, checkpoint.folder, name, run
        self.segments: list[dict[str, Any]] = []
        self.attempt = 0  # the default's change of kernel starts the draws afresh
        if checkpoint.placement.agree((self.folder / f"{name}.state.npz").exists())[0]:
            self._restore()
        elif any(self.folder.glob(f"{name}.draws-*")):
            raise CheckpointError(self.folder, f"is damaged: {name}.state.npz is missing")
        else:
            self._save()  # a folder that cannot be written fails now, before any long work
        self.saved_at = time.monotonic()

    def save_if_due(self, stopping: bool) -> None:
        due = stopping or self.run.status.done or time.monotonic() - self.saved_at >= self.checkpoint.every
        if self.checkpoint.placement.agree(due)[0]:
            try:
                self._save()
            except OSError as error:
                message = (
                    f"could not save to {self.folder} ({error}). Its last save stands, and the run goes on."
                )
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            self.saved_at = time.monotonic()

    def _carry(self) -> tuple[list[str], list, Any]:
        pairs, structure = jax.tree.flatten_with_path(
            {"tuning": self.run.engine.tuning, "lanes": self.run.engine.lanes}
        )
        names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in pairs]
        return names, [leaf for _, leaf in pairs], structure

    def _at_chains(self) -> np.ndarray:
        positions = self.run.engine.gathered(lambda lane: lane.state.position)[..., :8]
        return self.run.problem.log_density(np.swapaxes(positions, -1, -2))

    def _save(self) -> None:
        run, (names, leaves, _) = self.run, self._carry()
        arrays = dict(zip(names, self.checkpoint.placement.fetch(leaves), strict=True))
        arrays |= {"passed": run.passed, "probe": self._at_chains()}
        if not self.checkpoint.placement.leads:
            return
        attempt = len(run.status.yields)
        segments = list(self.segments) if attempt == self.attempt else []
        first = segments[-1]["end"] if segments else 0
        if run.made > first and run.engine.store.arrays:
            new, file = (
                [array[first : run.made] for array in run.engine.store.arrays],
                f"{attempt}-{first}.npz",
            )
            self._write(f"draws-{file}", {str(number): array for number, array in enumerate(new)})
            segments.append({"file": f"{self.name}.draws-{file}", "end": run.made, "digest": digest(new)})
        record = {
            "status": dataclasses.asdict(run.status),
            "kernel": run.kernel.name,
            "lengths": {name: getattr(run.settings, name) for name in LENGTHS},
            "segments": segments,
        }
        self._write("state.npz", arrays | {"record": np.frombuffer(json.dumps(record).encode(), np.uint8)})
        for old in self.segments if attempt != self.attempt else []:
            (self.folder / old["file"]).unlink(missing_ok=True)
        self.segments, self.attempt = segments, attempt

    def _write(self, suffix: str, arrays: dict[str, Any]) -> None:
        with replacing(self.folder / f"{self.name}.{suffix}") as partial, partial.open("wb") as file:
            np.savez(file, **arrays)

    def _restore(self) -> None:
        run, wanted, name = self.run, self.run.settings, f"{self.name}.state.npz"
        with _reading(self.folder, name), np.load(self.folder / name, allow_pickle=False) as file:
            arrays = dict(file)
            record = json.loads(arrays["record"].tobytes())
            status, run.settings = (
                Status(**record["status"]),
                dataclasses.replace(wanted, **record["lengths"]),
            )
        if record["kernel"] not in [kernel.name for kernel in run.kernels[status.choice : status.choice + 1]]:
            raise _foreign(self.folder, f"kernel ({record['kernel']})")
        _check_not_shorter(self.folder, run.settings, wanted)
        if status.choice:
            run.begin(Status(status.choice))
        names, leaves, structure = self._carry()
        if any(
            np.shape(arrays.get(name, [])) != leaf.shape for name, leaf in zip(names, leaves, strict=True)
        ):
            raise _foreign(self.folder, "layout on the devices")
        carry, put = structure.unflatten(arrays[name] for name in names), self.checkpoint.placement.put
        run.engine.tuning, run.engine.lanes = (
            put(carry["tuning"], run.shape.batched),
            put(carry["lanes"], True),
        )
        if not same_values(arrays["probe"], self._at_chains(), run.problem.init.dtype):
            raise _foreign(self.folder, "log density")
        run.status, run.passed = status, arrays["passed"]
        self.segments, self.attempt = record["segments"], len(status.yields)
        self._restore_draws()
        if run.settings != wanted:
            run.aim(wanted)

    def _restore_draws(self) -> None:
        store, first = self.run.engine.store, 0
        store.reserve(self.run.made, 0)
        for segment in self.segments:
            with _reading(self.folder, segment["file"]), np.load(self.folder / segment["file"]) as file:
                arrays = [file[str(number)] for number in range(len(store.arrays))]
                if digest(arrays) != segment["digest"]:
                    raise ValueError("it holds other draws")
            store.write(first, 0, arrays)
            first = segment["end"]


def _check_not_shorter(folder: Path, stored: Settings, wanted: Settings) -> None:
    for name in ("draws", "ess"):
        before, now = getattr(stored, name), getattr(wanted, name)
        if before is not None and now is not None and now < before:
            raise _foreign(folder, f"{name} ({before:g}, which can be raised but not lowered to {now:g})")
