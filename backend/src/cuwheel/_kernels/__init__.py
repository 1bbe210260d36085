"""The wing of kernel tools: handles, ``load``, PyTorch operators, fusion and export."""
