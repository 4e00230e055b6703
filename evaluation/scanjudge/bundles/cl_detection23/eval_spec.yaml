format: 1
metrics: [mre, sdr]
unit: px
spacing_mm: reference
columns: {spacing: scale}
coordinates: [x, y, case]
success_within: [2 mm]
at_radius: miss
ranking: {metrics: [MRE, SDR]}
