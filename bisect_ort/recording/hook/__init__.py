"""What runs inside the user's script: Python 3.7 or later, and nothing of bisect_ort but this folder."""
