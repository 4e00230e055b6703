format: 1
metrics: [mae, psnr, ssim]
value_range: [-1024, 3000]
ssim_window: 7
roi: true
ranking: {metrics: [MAE, PSNR, SSIM], method: normalised-sum}
