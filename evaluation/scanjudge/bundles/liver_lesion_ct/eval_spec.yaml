format: 1
label_space: {0: background, 1: liver, 2: tumour}
eval_regions: {liver: [1, 2], lesion: [2]}
metrics: [dice, hd95]
surface: directed
