"""Records array code, and replays it on a GPU as a few fused kernels."""
