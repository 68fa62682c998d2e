# Amazon reviews (Blitzer, Dredze and Pereira 2007): is the rating above three stars?
# The data is not part of this project. Put it under data/, or override the two paths.
name: reviews
data:
  train: data/amazon-reviews/train.parquet
  test: data/amazon-reviews/test.parquet
  label: label
features:
  text: [text]
domains:
  metadata: [category, year, state, helpful_total]
  continuous: [helpful_total]
  loss: error # the partitioning paper's
