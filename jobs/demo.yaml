# The job that `mdctr demo` runs. Its log is synthetic, and that command writes it.
name: demo
data:
  train: output/demo/synthetic-400000
  label: click
  time: shown_at
  group: user_id
features:
  categorical: [user_id, ad_id, tags, ad_category, user_segment, site, device, country]
  numeric: [position, price]
domains:
  metadata: [site, device, country, price]  # device and country are decoys
