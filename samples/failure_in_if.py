"""A run that fails inside an If: when no box passes the threshold, ReduceMax meets an empty axis and raises.

The suspect's release needs Python 3.10 to 3.13.

    python samples/failure_in_if.py
    bisect-ort run failure_in_if.onnx --input failure_in_if.npz --reference cpu@1.32.0 --suspect cpu@1.20.1
"""

import numpy as np
import onnx

model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 17]>
postprocess (float[8, 4] boxes, float[8] logits, bool keep_all) => (float[4] extent)
<float threshold = {0.9}, float zero = {0}>
{
    [Sigmoid]   scores = Sigmoid (logits)
    [Confident] confident = Greater (scores, threshold)
    [Choose]    farthest = If (keep_all) <
        then_branch = of_all () => (float[4] all_farthest) {
            [Max_All] all_farthest = ReduceMax <axes = [0], keepdims = 0> (boxes)
        },
        else_branch = of_confident () => (float[4] kept_farthest) {
            [Keep]     kept = Compress <axis = 0> (boxes, confident)
            [Max_Kept] kept_farthest = ReduceMax <axes = [0], keepdims = 0> (kept)
        }>
    [Clamp]     extent = Max (farthest, zero)
}
""")
boxes = np.random.RandomState(0).uniform(0, 64, (8, 4)).astype(np.float32)

onnx.save(model, "failure_in_if.onnx")
np.savez("failure_in_if.npz", boxes=boxes, logits=np.linspace(-3, 1, 8, dtype=np.float32), keep_all=False)
