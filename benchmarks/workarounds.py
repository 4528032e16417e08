"""The share of faults that end with a workaround, in the FOLDER that `corpus/score --keep FOLDER` left."""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    faults, uncured = 0, []
    for path in sorted(Path(sys.argv[1]).glob("*/out/report.json")):
        findings = json.loads(path.read_bytes())["findings"]
        faults += len(findings)
        uncured += [path.parts[-3] for finding in findings if not finding["workarounds"]]
    print(f"{faults - len(uncured)} of {faults} faults have a workaround. None: {' '.join(uncured)}")
