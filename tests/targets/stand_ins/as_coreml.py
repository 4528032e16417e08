# The Core ML provider, whose Sqrt is wrong in one format, off the CPU. The rules:
# - ONNX Runtime, core/providers/coreml: the format is NeuralNetwork unless set, and that takes no float16 node.
# - coremltools, "Typed Execution": a NeuralNetwork computes in float16 off the CPU, and an MLProgram keeps its types.
import onnx
import onnxruntime
from as_cuda import round_to_tf32
from posing import CPU, Posing, spoil_sqrt

COREML = "CoreMLExecutionProvider"


def install(wrong_in=None):
    class Session(Posing):
        starts = (COREML,)

        def prepare(self, model):
            form = self.options.get("ModelFormat", "NeuralNetwork")
            if form == "NeuralNetwork" and model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
                self.poses = False
            elif self.options.get("MLComputeUnits") != "CPUOnly":
                if form == "NeuralNetwork":
                    round_to_tf32(model)  # as many bits as float16 has
                if form == wrong_in:
                    spoil_sqrt(model)

    onnxruntime.InferenceSession = Session
    onnxruntime.get_available_providers = lambda: [COREML, CPU]
