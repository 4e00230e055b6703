format: 1
# The task's evaluation_config.json gives the pairs, metrics, labels and whether masks are used.
field_units: voxels
landmark_units: voxels
geometry: trust_reference
moving_edge: voxel_centre
interpolation: cubic
hd95_unit: voxels
surface: area_weighted
jacobian_offset: 3
jacobian_frame: indices
ranking: {metrics: ["*"], method: learn2reg}
