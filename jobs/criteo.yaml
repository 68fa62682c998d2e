# A sample of Criteo AI Lab's display advertising log: was an ad clicked?
# The data is not part of this project. Put it under data/, or override the three paths.
name: criteo
data:
  train: data/criteo-sample/train.parquet
  valid: data/criteo-sample/valid.parquet
  test: data/criteo-sample/test.parquet
  label: label
features:
  categorical:
    [c1, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11, c12, c13, c14, c15, c16, c17, c18, c19, c20, c21,
     c22, c23, c24, c25, c26]
  numeric: [i1, i2, i3, i4, i5, i6, i7, i8, i9, i10, i11, i12, i13]
