# A plugin with two devices. As in ONNX Runtime's plugin interface, the device that is handed over decides where a
# session runs, and its `ep_options` may hold its number. The one with the number `wrong_on` has a wrong Sqrt.
from types import SimpleNamespace

import onnxruntime
from posing import Posing, spoil_sqrt

NAME = "PairExecutionProvider"


def install(numbers, wrong_on):
    devices, chosen = [], []

    def register(name, library):
        for number in numbers:
            card = SimpleNamespace(vendor=f"card {number}", type=SimpleNamespace(name="GPU"))
            options = {"device_id": number} if number.isdigit() else {}
            devices.append(SimpleNamespace(ep_name=NAME, device=card, ep_options=options, ep_metadata={}))

    class Session(Posing):
        starts = (NAME,)

        def _create_inference_session(self, providers, *rest):
            super()._create_inference_session(providers or [NAME], *rest)

        def prepare(self, model):
            if chosen[-1].device.vendor == f"card {wrong_on}":
                spoil_sqrt(model)

    onnxruntime.InferenceSession = Session
    onnxruntime.register_execution_provider_library = register
    onnxruntime.get_ep_devices = lambda: list(devices)
    onnxruntime.SessionOptions.add_provider_for_devices = lambda options, given, more: chosen.append(given[0])
