"""Tools on ONNX graphs that export, explain and tune share."""
