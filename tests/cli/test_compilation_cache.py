import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a variable move the cache folder")
def test_later_processes_repeat_the_first_from_the_cache_even_if_it_is_damaged(tmp_path):
    (tmp_path / "table.csv").write_text(",≤1,2,≥3\n≤1,90,40,10\n2,50,90,40\n≥3,10,30,80\n", "utf-8")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "PYTHONIOENCODING": "ascii", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "mcjax", "table", tmp_path / "table.csv", "--seed", "1"]

    def run():
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        stored = {path: path.stat().st_mtime_ns for path in tmp_path.glob("mcjax/*-cache")}
        return done.stdout, done.stderr, stored

    printed, warned, stored = run()
    assert "correlation" in printed and not warned and stored
    assert run() == (printed, "", stored)
    for number, path in enumerate(stored, 1):
        content = bytearray(path.read_bytes())
        content[len(content) * number // (len(stored) + 1)] ^= 0xFF
        path.write_bytes(content)
    assert run()[0] == printed
