"""Records what a user's script gives to ONNX Runtime, and reads it back."""

from bisect_ort.recording.read import Recording, is_recording, read_recording
from bisect_ort.recording.record import record_command

__all__ = ["Recording", "is_recording", "read_recording", "record_command"]
