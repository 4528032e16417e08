"""Replays what the real pplnn printed and saved for a case. Usage: pplnn_stand_in.py CASE FLAGS...

It first checks that it was given the case's own inputs. For the tiny model that tries a program out, it computes Relu.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

recorded = Path(__file__).parent / "pplnn" / sys.argv[1] / "recorded"
shapes, files = (sys.argv[sys.argv.index(flag) + 1].split(",") for flag in ("--in-shapes", "--inputs"))
stdout = (recorded / "stdout.txt").read_text()
if shapes == ["1_1_2_2"]:
    np.fromfile(files[0], np.float32).clip(0).tofile("pplnn_output-y.dat")
    print(stdout.splitlines()[0], "\n----- output info -----\n name: y\n dim(s): 1 1 2 2\n saved data type: FLOAT32")
    sys.exit()

for index, (shape, file) in enumerate(zip(shapes, files, strict=True)):
    name, sizes = (line.partition(": ")[2] for line in stdout.partition(f"input[{index}]:\n")[2].splitlines()[:2])
    assert shape.split("_") == sizes.split()
    assert Path(file).read_bytes() == (recorded.parent / f"{name}.bin").read_bytes()
print(stdout)
for output in recorded.glob("*.dat"):
    shutil.copyfile(output, output.name)
if (recorded / "stderr.txt").exists():
    sys.stderr.write((recorded / "stderr.txt").read_text())
    sys.exit(255)
