format: 1
labels: [pcr]
metrics: [balanced_accuracy, recall, specificity]
groupings:
  age: {up_to: [40, 50, 60, 70]}
  menopause:
    rename: {peri: pre, perimenopausal: pre, premenopausal: pre, postmenopausal: post}
    if_empty: unknown
group_keys:  # the false-positive rate is 1 less the specificity, so the two have the same range
  TPRRange_age: {key: Recall, over: age, take: range, if_undefined: 0}
  TPRRange_menopause: {key: Recall, over: menopause, take: range, if_undefined: 0}
  TPRRange_density: {key: Recall, over: density, take: range, if_undefined: 0}
  FPRRange_age: {key: Specificity, over: age, take: range, if_undefined: 1}
  FPRRange_menopause: {key: Specificity, over: menopause, take: range, if_undefined: 1}
  FPRRange_density: {key: Specificity, over: density, take: range, if_undefined: 1}
weighted_keys:
  Score: {weights: {BalancedAccuracy: 0.5, Fairness: 0.5}}
  Fairness:
    offset: 1
    limits: [0, 1]
    weights:
      TPRRange_age: -0.3333333333333333
      TPRRange_menopause: -0.3333333333333333
      TPRRange_density: -0.3333333333333333
      FPRRange_age: -0.3333333333333333
      FPRRange_menopause: -0.3333333333333333
      FPRRange_density: -0.3333333333333333
ranking: {metrics: [Score]}
