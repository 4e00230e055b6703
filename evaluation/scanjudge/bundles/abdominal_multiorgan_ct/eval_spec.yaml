format: 1
label_space:
  0: background
  1: spleen
  2: right_kidney
  3: left_kidney
  4: gallbladder
  5: esophagus
  6: liver
  7: stomach
  8: aorta
  9: inferior_vena_cava
  10: portal_and_splenic_veins
  11: pancreas
  12: right_adrenal
  13: left_adrenal
# Without eval_regions, each label is a region.
metrics: [dice, hd95]
surface: directed
