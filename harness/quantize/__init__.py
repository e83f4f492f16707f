"""The quantizer behind `tune` and `explain`. Unlike onnxruntime's, it takes weights rounded by the caller."""
