"""A compiler for functions of small tensors of fixed shapes.

tracing (with formulas and decompositions) → graph → fusion → splitting → layout → source
→ library → function
"""
