format: 1
label_space: {0: background, 1: tumour}
metrics: [mama_mia_dice, mama_mia_norm_hd]
both_empty: perfect  # so that such a case counts; the plug-in gives it a Dice of 0
groupings:
  age: {up_to: [40, 50, 60, 70]}
  menopause:
    rename: {peri: pre, perimenopausal: pre, premenopausal: pre, postmenopausal: post}
    if_empty: unknown
group_keys:
  DiceRange_age: {key: Dice, over: age, take: range}
  DiceRange_menopause: {key: Dice, over: menopause, take: range}
  DiceRange_density: {key: Dice, over: density, take: range}
  NormHDRange_age: {key: NormHD, over: age, take: range}
  NormHDRange_menopause: {key: NormHD, over: menopause, take: range}
  NormHDRange_density: {key: NormHD, over: density, take: range}
weighted_keys:
  Score: {weights: {Performance: 0.5, Fairness: 0.5}}
  Performance: {offset: 0.5, weights: {Dice: 0.5, NormHD: -0.5}}
  Fairness:
    offset: 1
    weights:
      DiceRange_age: -0.16666666666666666
      DiceRange_menopause: -0.16666666666666666
      DiceRange_density: -0.16666666666666666
      NormHDRange_age: -0.16666666666666666
      NormHDRange_menopause: -0.16666666666666666
      NormHDRange_density: -0.16666666666666666
ranking: {metrics: [Score]}
