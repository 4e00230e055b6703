format: 1
label_space: {0: background, 1: tumor}
metrics: [dice, nsd, hd95, masd, volume_rmse]
both_empty: perfect
surface: area_weighted
nsd_tolerance_mm: 5
ranking: {metrics: [Dice, NSD, HD95, MASD, VolumeRMSE]}
