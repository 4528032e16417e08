"""onnxruntime-web in a browser: a page asks a small server for jobs."""
