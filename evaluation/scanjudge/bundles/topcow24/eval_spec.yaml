format: 1
label_space: {
  0: background, 1: BA, 2: R-PCA, 3: L-PCA, 4: R-ICA, 5: R-MCA, 6: L-ICA, 7: L-MCA, 8: R-Pcom, 9: L-Pcom, 10: Acom,
  11: R-ACA, 12: L-ACA, 15: 3rd-A2
}
eval_regions: {
  BA: [1], R-PCA: [2], L-PCA: [3], R-ICA: [4], R-MCA: [5], L-ICA: [6], L-MCA: [7], R-Pcom: [8], L-Pcom: [9],
  Acom: [10], R-ACA: [11], L-ACA: [12], 3rd-A2: [15], MergedBin: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 15]
}
metrics: [topcow_dice, topcow_hd95, topcow_betti0]
both_empty: perfect  # the plug-in leaves out a class that neither side has
surface: directed
surface_connectivity: 26
penalty_mm: 90
connectivity: 26
per_region:
  MergedBin: {metrics: [topcow_cldice]}
  R-Pcom: {metrics: [topcow_dice, topcow_hd95, topcow_betti0, topcow_detection]}
  L-Pcom: {metrics: [topcow_dice, topcow_hd95, topcow_betti0, topcow_detection]}
  Acom: {metrics: [topcow_dice, topcow_hd95, topcow_betti0, topcow_detection]}
  3rd-A2: {metrics: [topcow_dice, topcow_hd95, topcow_betti0, topcow_detection]}
ranking: {metrics: [Dice, clDice, Betti0, HD95, DetectionF1]}
