"""Generated volumes: FVD, CLIP scores, 2.5D FID, KID, precision and its kin, MS-SSIM, and copies."""

WHOLE_SETS = True
