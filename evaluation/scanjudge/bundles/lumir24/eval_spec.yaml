format: 1
# One list has the pairs with labels and another those with landmarks. Each gives its metrics.
pairs: ["*evaluation_config*.json"]
field_units: voxels
geometry: trust_reference
moving_edge: voxel_centre
blobs: warped
tre_unit: voxels
hd95_unit: voxels
surface: area_weighted
jacobian_frame: indices
jacobian_region: moving_image
