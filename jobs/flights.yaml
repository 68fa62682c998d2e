# Flights from New York in 2013 (nycflights13): did one arrive over 15 minutes late?
# The data is not part of this project. Put it under data/, or override the three paths.
name: flights
data:
  train: data/flights-2013/train.parquet
  valid: data/flights-2013/valid.parquet
  test: data/flights-2013/test.parquet
  label: label
  time: scheduled_at
features:
  # The month is left out: validation and test are months that training never saw.
  categorical: [carrier, flight, tailnum, origin, dest, weekday]
  numeric: [hour, distance, temp, humid, wind_speed, precip, visib]
domains:
  metadata: [carrier, origin, weekday, hour, distance]
