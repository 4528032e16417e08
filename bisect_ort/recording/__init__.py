"""Records what a user's script gives to ONNX Runtime, and reads it back."""

from bisect_ort.recording.launch import record_command
from bisect_ort.recording.sessions import Carried, Recording, is_recording, left_out_of, read_recording, used_sessions

__all__ = ["Carried", "Recording", "is_recording", "left_out_of", "read_recording", "record_command", "used_sessions"]
