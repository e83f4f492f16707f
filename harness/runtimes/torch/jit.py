"""TorchScript's entry points. From 2.16, `torch.jit` no longer names them, but they stay in these modules."""

from typing import Any

from torch.jit import _freeze, _script, _serialization, _trace

freeze: Any = _freeze.freeze
load: Any = _serialization.load
save: Any = _serialization.save
script: Any = _script.script
trace: Any = _trace.trace
