"""What works on ONNX files."""
