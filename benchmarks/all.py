"""Every speed target as one Markdown table. It takes about 20 minutes on two idle cores.

python benchmarks/all.py [SCRIPT ...]

Each script runs in a process of its own, and its `main` returns rows of (work, peer, target, measured).
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS = [
    "posteriors",
    "steps",
    "cold",
    "verdict",
    "large",
    "grades",
    "command_line",
    "special",
    "correlate",
    "coupling",
    "particles",
    "growth",
    "gpu",
]


def rows_of(script):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "rows.json"
        code = f"import json, {script}; json.dump({script}.main(), open({str(output)!r}, 'w'))"
        failed = subprocess.run(
            [sys.executable, "-c", code], cwd=Path(__file__).parent, stdout=sys.stderr
        ).returncode
        return [(script, "", "", "failed: see above")] if failed else json.loads(output.read_text())


if __name__ == "__main__":
    rows = [row for script in sys.argv[1:] or SCRIPTS for row in rows_of(script)]
    for row in [("Work", "Peer", "Target", "Measured"), ("---",) * 4, *rows]:
        print(f"| {' | '.join(row)} |")
