format: 1
extends: _brats2024
label_space: {0: background, 1: GTV}
lesion: {growth: 1, min_volume_mm3: 50}
predicted_size_in: mm3
count_false_positives: false  # so any prediction on an empty reference is perfect lesion by lesion
