"""What a run leaves behind: ONNX files, a manifest and a report."""
