"""`torch.compile(backend="lanewise")`: from graphs of ATen operators to array functions."""
