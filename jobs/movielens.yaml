# MovieLens-1M (Harper and Konstan 2015): was a film rated above 3?
# The data is not part of this project. Put it under data/, or override the three paths.
name: movielens
data:
  train: data/movielens-1m/train.parquet
  valid: data/movielens-1m/valid.parquet
  test: data/movielens-1m/test.parquet
  label: label
  group: user_id
features:
  categorical: [user_id, movie_id, gender, age, occupation, zip, first_genre, genres]
  numeric: [year]
domains:
  column: age_group
  # To discover them instead: domains.column=null 'domains.metadata=[age, gender, occupation, year]'
