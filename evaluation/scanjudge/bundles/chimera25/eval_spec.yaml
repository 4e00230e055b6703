format: 1
metrics: [c_index]
larger_means: later_event
time_column: follow_up_years
event_column: event
tied_within: 0.00000001
ranking: {metrics: [CIndex]}
