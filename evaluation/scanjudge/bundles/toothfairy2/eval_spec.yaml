format: 1
# 1 to 10 are bones, canals, sinuses, the pharynx and dental work; from 11 they are the teeth, by their FDI numbers.
label_space: {
  0: background, 1: "1", 2: "2", 3: "3", 4: "4", 5: "5", 6: "6", 7: "7", 8: "8", 9: "9", 10: "10", 11: "11", 12: "12",
  13: "13", 14: "14", 15: "15", 16: "16", 17: "17", 18: "18", 21: "21", 22: "22", 23: "23", 24: "24", 25: "25",
  26: "26", 27: "27", 28: "28", 31: "31", 32: "32", 33: "33", 34: "34", 35: "35", 36: "36", 37: "37", 38: "38",
  41: "41", 42: "42", 43: "43", 44: "44", 45: "45", 46: "46", 47: "47", 48: "48"
}
metrics: [dice, hd95]
both_empty: perfect
surface: pooled
distance_unit: voxels
ranking: {metrics: ["Dice_*", "HD95_*"]}
