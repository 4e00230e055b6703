format: 1
metrics: [f1, precision, recall]
unit: px
coordinates: [x, y, class]
columns: {case: name}
classes: {1: BC, 2: TC}
radius: 15 px
matching: by_confidence
ranking: {metrics: [F1]}
