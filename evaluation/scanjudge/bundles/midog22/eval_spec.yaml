format: 1
metrics: [f1, precision, recall]
unit: mm
coordinates: [x, y, unused]
columns: {class: name}
classes: [mitotic figure]
ignored_classes: [non-mitotic figure]
radius: 7.5 um
matching: by_reference
ranking: {metrics: [F1]}
