"""Configurations as extended XYZ, which OVITO, VMD and ASE open."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from mcjax.core.files import replacing
from mcjax.particles.system import System


def write_xyz(path: str | os.PathLike, system: System, positions: Any, species: str = "X") -> None:
    """Write a frame for each configuration in `positions`, shaped (..., n, dim), in the order of its axes.

    Missing dimensions are written as zero, and as not periodic. `species` is every particle's symbol.
    """
    if not re.fullmatch(r"\w+", species, re.ASCII):
        raise ValueError(f"species must be a symbol such as 'Ar', not {species!r}")
    frames = system.checked(positions).reshape(-1, system.n, system.dim)
    periodic = " ".join("T" if system.box and axis < system.dim else "F" for axis in range(3))
    head = f'Properties=species:S:1:pos:R:3 pbc="{periodic}"'
    if system.box is not None:
        head = f'Lattice="{" ".join(map(str, (system.box * np.eye(3)).ravel()))}" {head}'
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
        for frame in frames:
            rows = np.pad(frame, [(0, 0), (0, 3 - system.dim)]).tolist()
            file.write(f"{system.n}\n{head}\n")
            file.writelines(f"{species} {x!r} {y!r} {z!r}\n" for x, y, z in rows)
