import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from mcjax import cli
from mcjax.cli import cache


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples/data"


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run the command in this process and in an empty folder, leaving the user's cache alone."""
    monkeypatch.setattr(cache, "use_compilation_cache", lambda: None)
    monkeypatch.chdir(tmp_path)

    def run(*words, data=None):
        if data is not None:
            Path("data.csv").write_text(data, "utf-8")
            words = (words[0], "data.csv", *words[1:])
        status = cli.main([str(word) for word in words])
        out, err = capsys.readouterr()
        result = json.loads(out) if "--json" in words and out else None
        return SimpleNamespace(status=status, out=out, err=err, json=result)

    return run
