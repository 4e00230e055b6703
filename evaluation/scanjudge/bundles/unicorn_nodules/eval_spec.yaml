format: 1
metrics: [froc]
unit: mm
coordinates: [x, y, z]
radius: reference
fallback_radius: 5 mm
at_radius: miss
matching: any
false_positives: [0.125, 0.25, 0.5, 1, 2, 4, 8]
froc_reading: nearest
froc_curve: thinned
ranking: {metrics: [FROC]}
