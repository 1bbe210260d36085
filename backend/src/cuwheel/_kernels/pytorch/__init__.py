"""Bind host functions on tensors, and put them in place of PyTorch's operators."""
