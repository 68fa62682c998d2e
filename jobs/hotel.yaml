# Hotel bookings (Antonio, de Almeida and Nunes 2019): was a booking cancelled?
# The data is not part of this project. Put it under data/, or override the three paths.
name: hotel
data:
  train: data/hotel-bookings/train.parquet
  valid: data/hotel-bookings/valid.parquet
  test: data/hotel-bookings/test.parquet
  label: label
  time: arrival
features:
  categorical:
    [hotel, arrival_date_month, meal, country, market_segment, distribution_channel,
     reserved_room_type, deposit_type, agent, company, customer_type]
  numeric:
    [lead_time, stays_in_weekend_nights, stays_in_week_nights, adults, children, babies,
     is_repeated_guest, previous_cancellations, previous_bookings_not_canceled,
     days_in_waiting_list, adr, total_of_special_requests]
domains:
  metadata: [hotel, market_segment, customer_type, country, lead_time]
