"""Fill the two gaps in Wine 10 that stop ONNX Runtime's DirectML provider. Installed as sitecustomize."""

import sys
from importlib.machinery import PathFinder

BINDING = "onnxruntime.capi.onnxruntime_pybind11_state"
DIRECTML = "DmlExecutionProvider"
kept_alive = []


def report_no_metacommands():
    """DirectML gives up when Wine answers ID3D12Device5::EnumerateMetaCommands with E_NOTIMPL."""
    import ctypes
    import uuid
    from ctypes import POINTER, byref, c_long, c_size_t, c_uint, c_void_p

    @ctypes.WINFUNCTYPE(c_long, c_void_p, POINTER(c_uint), c_void_p)
    def enumerate_metacommands(device, count, descriptions):
        count[0] = 0
        return 0

    feature_level_11, method_index, read_write = 0xB000, 59, 4
    device5 = uuid.UUID("8b4f173b-2fea-4b80-8f58-4307191ab95d").bytes_le
    device = POINTER(c_void_p)()
    ctypes.OleDLL("d3d12").D3D12CreateDevice(None, feature_level_11, device5, byref(device))
    # All devices share one table of methods, so this reaches the runtime's own device too.
    slot = c_void_p.from_address(device[0] + method_index * ctypes.sizeof(c_void_p))
    ctypes.WinDLL("kernel32").VirtualProtect(byref(slot), c_size_t(ctypes.sizeof(slot)), read_write, byref(c_uint()))
    slot.value = ctypes.cast(enumerate_metacommands, c_void_p).value
    kept_alive.append(enumerate_metacommands)


def adapt(binding):
    initialize = binding.InferenceSession.initialize_session

    def initialize_session(self, providers, options, *rest):
        if DIRECTML in providers:
            if not kept_alive:
                report_no_metacommands()
            # Without a device_id the runtime looks for adapters through DXCore, which Wine lacks.
            options = [
                {"device_id": "0", **given} if provider == DIRECTML else given
                for provider, given in zip(providers, options or [{}] * len(providers), strict=True)
            ]
        return initialize(self, providers, options, *rest)

    binding.InferenceSession.initialize_session = initialize_session


class AdaptOnImport:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == BINDING else None
        if spec:
            execute = spec.loader.exec_module

            def exec_module(module):
                execute(module)
                adapt(module)

            spec.loader.exec_module = exec_module
        return spec


def adapt_on_load(event, args):
    """A caller of the C API never imports the binding. It must name a device_id itself."""
    if event == "ctypes.dlopen" and str(args[0]).lower().endswith("onnxruntime.dll") and not kept_alive:
        report_no_metacommands()


sys.meta_path.insert(0, AdaptOnImport)
sys.addaudithook(adapt_on_load)
