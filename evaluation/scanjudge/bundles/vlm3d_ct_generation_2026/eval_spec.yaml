format: 1
protocol: vlm3d-2026
metrics: [fvd, clip, fid]
ranking: {metrics: [FVD_CTNet]}
