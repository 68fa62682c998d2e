# MineThatData's e-mail campaign (Hillstrom 2008): did a customer visit the site?
# The data is not part of this project. Put it under data/, or override the three paths.
name: hillstrom
data:
  train: data/hillstrom-email/train.parquet
  valid: data/hillstrom-email/valid.parquet
  test: data/hillstrom-email/test.parquet
  label: visit
features:
  # `conversion` and `spend` follow the visit, so they are left out.
  categorical: [history_segment, mens, womens, zip_code, newbie, channel, segment]
  numeric: [recency, history]
domains:
  metadata: [segment, channel, zip_code, newbie, history]
