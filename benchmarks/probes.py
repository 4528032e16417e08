"""Hold the probes that the corpus took, as `corpus/score --keep FOLDER` left them, against those in probes.json.

Exits 1 if their median has risen.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

STORED = Path(__file__).with_name("probes.json")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--update", action="store_true", help="store the new counts")
    asked = parser.parse_args()
    reports = sorted(asked.folder.glob("*/out/report.json"))
    counts = {path.parts[-3]: json.loads(path.read_bytes())["cost"]["probes"] for path in reports}
    if asked.update:
        STORED.write_text(json.dumps(counts, indent=1) + "\n")
    stored = json.loads(STORED.read_bytes())
    cases = sorted(counts.keys() & stored.keys())
    for case in cases:
        if counts[case] != stored[case]:
            print(f"{case}: {counts[case]} probes, and {stored[case]} are stored")
    now, before = (statistics.median(side[case] for case in cases) for side in (counts, stored))
    print(f"The median of {len(cases)} cases is {now:g} probes, and {before:g} are stored.")
    return int(now > before)


if __name__ == "__main__":
    sys.exit(main())
