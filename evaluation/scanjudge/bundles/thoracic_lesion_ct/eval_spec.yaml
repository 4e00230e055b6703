format: 1
label_space: {0: background, 1: tumour}
eval_regions: {lesion: [1]}
metrics: [dice, hd95]
surface: directed
