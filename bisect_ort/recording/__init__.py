"""Records what a user's script gives to ONNX Runtime, and reads it back."""

from bisect_ort.recording.launch import record_command
from bisect_ort.recording.sessions import Recording, is_recording, read_recording

__all__ = ["Recording", "is_recording", "read_recording", "record_command"]
