"""The user's inputs: read from files of many forms or generated, and fitted to the model."""

from bisect_ort.tensors.inputs.gather import Inputs, read_expected, read_inputs
from bisect_ort.tensors.inputs.generate import generate_inputs
from bisect_ort.tensors.inputs.options import InputOptions
from bisect_ort.tensors.inputs.reader import Given

__all__ = ["Given", "InputOptions", "Inputs", "generate_inputs", "read_expected", "read_inputs"]
