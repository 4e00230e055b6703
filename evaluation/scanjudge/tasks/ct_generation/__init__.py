"""CT generation: FVD, CLIP scores and 2.5D FID. Only `networks` imports torch."""
