"""A function with fixed weights as plain C99, for programs that have neither Python nor torch.

It is traced, fused and laid out as in `native`. Only what it computes from its inputs is written.
"""
