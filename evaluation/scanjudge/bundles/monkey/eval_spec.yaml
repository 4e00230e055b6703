format: 1
metrics: [froc]
unit: mm
coordinates: [x, y, unused]
classes: [lymphocytes, monocytes, inflammatory-cells]
file_per_class: true
radius: {lymphocytes: 4 um, monocytes: 5 um, inflammatory-cells: 5 um}
at_radius: miss
matching: nearest
columns: {area: area_rois}
area_unit: px
spacing_mm: 0.00024199951445730394
false_positives: [10, 20, 50, 100, 200, 300]
false_positives_per: mm2
froc_reading: linear
froc_curve: without_lowest
ranking: {metrics: [FROC]}
