"""All reading and writing of ONNX, on onnx-ir."""
