format: 1
label_space: {0: background, 1: nucleus}
label_map: {255: 1}
eval_regions: {nucleus: [1]}
metrics: [dice, iou]
