"""The GPU's own kernels: recorded array code, fused and replayed, and two passes over data."""
