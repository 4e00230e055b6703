format: 1
metrics: [c_index]
larger_means: later_event
time_column: follow_up_years
event_column: event
group_keys:
  Score: {key: CIndex, over: cohort, take: mean}
ranking: {metrics: [Score]}
