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
    paths = sorted(asked.folder.glob("*/out/report.json"))
    reports = {path.parts[-3]: json.loads(path.read_bytes()) for path in paths}
    # An agreement is repeated for a set time, so its count tells only how fast the machine is.
    counts = {case: each["cost"]["probes"] for case, each in reports.items() if each["verdict"] != "agree"}
    lone = {case: len(each["findings"][0]["nodes"]) for case, each in reports.items() if len(each["findings"]) == 1}
    for what, is_group in (("one node", False), ("a group", True)):
        if some := [counts[case] for case, nodes in lone.items() if (nodes > 1) == is_group]:
            print(f"A fault in {what} takes a median of {statistics.median(some):g} probes, in {len(some)} cases.")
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
