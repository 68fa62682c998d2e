# The job of every overlay. The columns are the synthetic log's; `mdctr init` infers yours.
name: ads
output: s3://BUCKET/models
data:
  train: s3://BUCKET/logs  # holds date=YYYY-MM-DD folders
  label: click
  time: shown_at
  group: user_id
features:
  categorical: [user_id, ad_id, tags, ad_category, user_segment, site, device, country]
  numeric: [position, price]
domains:
  metadata: [site, device, country, price]
retrain:
  window_days: 7
