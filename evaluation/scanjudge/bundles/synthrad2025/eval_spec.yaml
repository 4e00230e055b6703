format: 1
metrics: [mae, psnr, ms_ssim]
value_range: [-1024, 3000]
ssim_window: 7
roi: true
roi_layout: "{case}/mask"
ranking: {metrics: [MAE, PSNR, MS_SSIM]}
