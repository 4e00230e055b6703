format: 1
protocol: vlm3d-2025
metrics: [fvd, clip, fid]
