# What the stand-ins for providers share: the CPU provider under another name. It carries no rule of its own.
import json
import os
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
RealSession = onnxruntime.InferenceSession
STATE = {"preloaded": False, "spoiled": False}


class Posing(RealSession):
    """A subclass names the providers that start, and says what the first of them does to a model and to a run."""

    starts = (CPU,)

    def prepare(self, model):
        pass

    def before_run(self):
        pass

    def _create_inference_session(self, providers, provider_options, disabled_optimizers=None):
        asked = {}
        for entry, options in zip(providers or [], provider_options or [{}] * len(providers or []), strict=True):
            asked.update([(entry, options) if isinstance(entry, str) else entry])
        self.started = [name for name in asked if name in self.starts and name != CPU] + [CPU]
        self.options = {key: str(value) for key, value in asked.get(self.started[0], {}).items()}
        self.poses = self.started != [CPU]
        if self.poses:
            call = {"providers": asked, "tf32_override": os.environ.get("NVIDIA_TF32_OVERRIDE"), **STATE}
            with open(os.environ["STAND_IN_CALLS"], "a") as file:
                print(json.dumps(call), file=file)
            model = onnx.load(self._model_path) if self._model_path else onnx.load_from_string(self._model_bytes)
            self.nodes = [SimpleNamespace(name=node.name, op_type=node.op_type) for node in model.graph.node]
            self.prepare(model)
            self._model_path, self._model_bytes = None, model.SerializeToString()
        super()._create_inference_session([CPU], None, disabled_optimizers)

    def is_on(self, option, default="0"):
        return self.options.get(option, default).lower() in ("1", "true")

    def run(self, output_names, input_feed, run_options=None):
        self.before_run()
        return super().run(output_names, input_feed, run_options)

    def run_with_iobinding(self, iobinding, run_options=None):
        self.before_run()
        return super().run_with_iobinding(iobinding, run_options)

    def get_providers(self):
        return self.started

    def get_provider_graph_assignment_info(self):
        if not self.poses:
            return super().get_provider_graph_assignment_info()
        return [SimpleNamespace(ep_name=self.started[0], get_nodes=lambda: self.nodes)]

    def end_profiling(self):
        profile = Path(super().end_profiling())
        if self.poses:
            profile.write_text(profile.read_text().replace(CPU, self.started[0]))
        return str(profile)


def pose(session):
    onnxruntime.InferenceSession = session
    onnxruntime.get_available_providers = lambda: [TENSORRT, CUDA, CPU]
    onnxruntime.preload_dlls = lambda *args, **more: STATE.update(preloaded=True)


def spoil_sqrt(model):
    """The fault that the stand-ins plant: Sqrt returns its input, which is right for 0 and 1 only."""
    for node in model.graph.node:
        if node.op_type == "Sqrt":
            node.op_type = "Abs"
