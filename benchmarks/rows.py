"""Each benchmark is a ratio of two measurements from this run. docs/benchmarks.md has the method."""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from statistics import median

import built
from measure import CORPUS, case_in, plain_pair, timed, tool, warm

GB = 1e9
# Its intermediate tensors on both sides, where equal ones count once.
BOTH_TRACES_OF_M01 = 8.5 * GB
ACCURACY = Path(__file__).with_name("polygraphy.json")


def row(measure, value, target, met, evidence, right=True):
    mark = "WRONG ANSWER" if not right else "met" if met else "MISSED"
    print(f"{measure}: {value} (target {target}): {mark}\n    {evidence}", flush=True)


def spent(measured):
    """Where the suspect's time went, which is the reason if a target is missed."""
    steps = {}
    for probe in measured.report.get("probes", ()):
        steps[probe["step"]] = steps.get(probe["step"], 0) + probe["seconds"]
    probing = ", ".join(f"{step.lower()} {seconds:.1f}" for step, seconds in steps.items())
    return f"{measured.seconds:.1f} s, of which the suspect's probes: {probing}"


def quick(folder):
    """Never cached: a machine's speed drifts, so both sides of a ratio are measured one after the other."""
    warm(folder)
    return tool(folder, "--quick")


@cache
def large(name):
    home = Path(subprocess.check_output([CORPUS / "large", name], text=True).strip()) / name
    warm(home)
    return home


def compared_cases():
    """Those with a fault that Polygraphy got right when its accuracy was last measured."""
    exact = (name for name, result in json.loads(ACCURACY.read_text()).items() if result["answer"] == "exact")
    return [folder for name in exact if case_in(folder := CORPUS / "cases" / name)["culprits"]]


def peer():
    subprocess.run([CORPUS / "peer", "--help"], stdout=subprocess.DEVNULL, check=True)
    runs = {folder.name: (quick(folder), tool(folder, program=CORPUS / "peer")) for folder in compared_cases()}
    pairs = {name: (theirs.seconds, ours.seconds) for name, (ours, theirs) in runs.items() if theirs.right}
    ratio = median(theirs / ours for theirs, ours in pairs.values())
    each = ", ".join(f"{name} {theirs:.1f}/{ours:.1f}" for name, (theirs, ours) in pairs.items())
    evidence, right = f"{len(pairs)} cases; seconds, theirs/ours: {each}", all(ours.right for ours, _ in runs.values())
    row("--quick against Polygraphy", f"{ratio:.1f}x faster", "8x", ratio >= 8, evidence, right)


def whole():
    pairs = [(quick(folder), tool(folder)) for folder in compared_cases()]
    ratios = sorted(full.seconds / short.seconds for short, full in pairs)
    evidence = (
        f"{len(pairs)} cases with a fault, {ratios[0]:.1f}x to {ratios[-1]:.1f}x; --quick takes a median of "
        f"{median(short.seconds for short, _ in pairs):.1f} s"
    )
    right = all(each.right for pair in pairs for each in pair)
    row("a whole diagnosis against --quick", f"{median(ratios):.1f}x", "3x", median(ratios) <= 3, evidence, right)


def silero():
    with tempfile.TemporaryDirectory() as folder:
        warm(case := built.silero(Path(folder)))
        pair, ours = plain_pair(case), tool(case)
    findings = ours.report.get("findings", ())
    blamed = {(each["kind"], node["op_type"]) for each in findings for node in each["nodes"]}
    evidence = f"{ours.cpu_seconds / pair.cpu_seconds:.0f} plain pairs; ours {spent(ours)}"
    met, right = ours.cpu_seconds <= 45, blamed == {("load-error", "If")}
    row("Silero VAD's load failures on OpenVINO", f"{ours.cpu_seconds:.0f} CPU seconds", "45", met, evidence, right)


def mask_rcnn():
    for name, most in (("m02", 8), ("m01", 6)):
        pair, ours = plain_pair(large(name), watch=True), tool(large(name), "--quick", watch=True)
        ratio, evidence = ours.seconds / pair.seconds, f"a plain pair {pair.seconds:.1f} s; ours {spent(ours)}"
        row(f"{name}, --quick", f"{ratio:.1f} plain pairs", most, ratio <= most, evidence, ours.right)
    over, evidence = (ours.peak - pair.peak) / GB, f"ours {ours.peak / GB:.2f} GB, the pair's {pair.peak / GB:.2f} GB"
    row("peak memory on m01", f"the plain pair's {over:+.2f} GB", "+1 GB", over <= 1, evidence)
    share, evidence = ours.disk / BOTH_TRACES_OF_M01, f"{ours.disk / GB:.1f} GB"
    row("the scratch folder of m01", f"{share:.0%} of both traces", "a third", share <= 1 / 3, evidence)


def agreeing():
    pair, ours = plain_pair(large("m05")), tool(large("m05"))
    value, evidence = f"2 plain pairs {ours.seconds - 2 * pair.seconds:+.1f} s", f"a plain pair {pair.seconds:.1f} s"
    met = ours.seconds <= 2 * pair.seconds + 1
    row("m05, whose outputs agree", value, "2 plain pairs +1 s", met, f"{evidence}; ours {spent(ours)}", ours.right)


def scaling():
    for what, sizes in (("nodes", [(2000, 8), (20000, 8)]), ("tensor bytes", [(100, 324), (100, 1024)])):
        runs = []
        for nodes, side in sizes:
            with tempfile.TemporaryDirectory() as folder:
                warm(case := built.long_chain(Path(folder), nodes, side))
                runs.append((tool(case, "--quick", watch=True), plain_pair(case), nodes * side * side * 32))
        ratio = runs[1][0].seconds / runs[0][0].seconds
        evidence = "; ".join(
            f"a trace of {size / GB:.2f} GB a side: {ours.seconds:.1f} s and {ours.peak / GB:.2f} GB "
            f"(a plain pair {pair.seconds:.1f} s)"
            for ours, pair, size in runs
        )
        row(f"10x the {what}", f"{ratio:.1f}x the time", "12x", ratio <= 12, evidence, all(r[0].right for r in runs))


def heavy():
    with tempfile.TemporaryDirectory() as folder:
        warm(case := built.heavy_weights(Path(folder)))
        pair, ours = plain_pair(case), tool(case, watch=True)
    repro = ours.right and bool(ours.report["findings"][0]["repro"])
    evidence = f"a plain pair {pair.seconds:.1f} s; ours {ours.peak / GB:.1f} GB and {spent(ours)}"
    row("2.4 GB of external weights", "a repro" if repro else "no repro", "a repro", repro, evidence, ours.right)


def start():
    commands = (["bisect-ort", "--help"], [sys.executable, "-c", "import typer, rich.console"])
    ours, bare = map(median, zip(*([timed(each).seconds for each in commands] for _ in range(21)), strict=True))
    evidence = f"{ours * 1000:.0f} ms and {bare * 1000:.0f} ms, medians of 21"
    row("--help", f"{ours / bare:.1f}x Python with typer and rich", "2x", ours <= 2 * bare, evidence)


ROWS = {each.__name__: each for each in (start, agreeing, mask_rcnn, scaling, heavy, silero, whole, peer)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("benchmarks/run", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of: {' '.join(ROWS)} (default: all)")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := set(names) - set(ROWS):
        parser.error(f"no such row: {' '.join(unknown)}")
    for name in names:
        ROWS[name]()
