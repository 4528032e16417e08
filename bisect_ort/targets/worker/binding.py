"""Running through an IOBinding. The source of these classes also goes into repros and workarounds."""

from typing import Any

import onnxruntime


class Bound:
    """A session that runs through one IOBinding. With a `device`, its buffers stay there, as a captured graph needs."""

    def __init__(self, session: Any, device: Any = None) -> None:
        self.session, self.device, self.binding = session, device, session.io_binding()
        self.names = [output.name for output in session.get_outputs()]
        self.buffers: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.session, name)

    def run(self, names: Any, feed: Any) -> Any:
        if self.device:
            self.buffers = self.buffers or self.bind_buffers(feed)
            for name, array in feed.items():
                self.buffers[name].update_inplace(array)
        else:
            self.binding.clear_binding_outputs()
            for name, array in feed.items():
                self.binding.bind_cpu_input(name, array)
            for name in self.names:
                self.binding.bind_output(name)
        self.session.run_with_iobinding(self.binding)
        outputs = dict(zip(self.names, self.binding.copy_outputs_to_cpu()))
        return [outputs[name] for name in names or self.names]

    def bind_buffers(self, feed: Any) -> Any:
        """A run without capture tells the shapes of the outputs."""
        uncaptured = onnxruntime.RunOptions()
        uncaptured.add_run_config_entry("gpu_graph_id", "-1")
        arrays = {**feed, **dict(zip(self.names, self.session.run(None, feed, uncaptured)))}
        shared = onnxruntime.OrtValue.ortvalue_from_shape_and_type
        make = getattr(self.session, "create_ortvalue_from_shape_and_type", shared)
        buffers = {name: make(array.shape, array.dtype.type, *self.device) for name, array in arrays.items()}
        for name in feed:
            self.binding.bind_ortvalue_input(name, buffers[name])
        for name in self.names:
            self.binding.bind_ortvalue_output(name, buffers[name])
        return buffers


class Sharing:
    """A session whose keys and values have one buffer for past and present, as onnxruntime-genai binds them."""

    def __init__(self, session: Any, device: Any) -> None:
        self.session, self.device = session, device
        outputs = [output.name for output in session.get_outputs()]
        self.presents = {}
        for name in (each.name for each in session.get_inputs() if each.name.endswith((".key", ".value"))):
            if name.startswith("past_key_values") and name.replace("past_key_values", "present") in outputs:
                self.presents[name] = name.replace("past_key_values", "present")
        self.returns_pasts = any(name in outputs for name in self.presents)
        self.names = [name for name in outputs if name not in self.presents]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.session, name)

    def get_outputs(self) -> Any:
        return [output for output in self.session.get_outputs() if output.name in self.names]

    def run(self, names: Any, feed: Any) -> Any:
        binding, buffers = self.bound(feed), {}
        for name, buffer in zip(self.presents, self.on_device(feed)):
            binding.bind_ortvalue_input(name, buffer)
            buffers[self.presents[name]] = buffer
        for name in self.names:
            if name in buffers:
                binding.bind_ortvalue_output(name, buffers[name])
            else:
                binding.bind_output(name)
        self.session.run_with_iobinding(binding)
        outputs = dict(zip(self.names, binding.copy_outputs_to_cpu()))
        return [outputs[name].copy() for name in names or self.names]

    def on_device(self, feed: Any) -> Any:
        """Each past. Where the model returns them, the session itself puts them there."""
        if not self.returns_pasts:
            return [onnxruntime.OrtValue.ortvalue_from_numpy(feed[name].copy(), *self.device) for name in self.presents]
        self.upload = self.bound(feed)
        for name in self.presents:
            self.upload.bind_output(name, *self.device)
        self.session.run_with_iobinding(self.upload)
        return list(self.upload.get_outputs())

    def bound(self, feed: Any) -> Any:
        binding = self.session.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        return binding
