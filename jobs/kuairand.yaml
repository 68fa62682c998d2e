# KuaiRand-Pure (Gao et al. 2022): was a short video clicked?
# The data is not part of this project. Put it under data/, or override the three paths.
name: kuairand
data:
  train: data/kuairand-pure/train.parquet
  valid: data/kuairand-pure/valid.parquet
  test: data/kuairand-pure/test.parquet
  label: is_click
  time: time_ms
  time_unit: ms
  group: user_id
features:
  categorical:
    [user_id, video_id, author_id, music_id, tab, hourmin, user_active_degree, is_live_streamer,
     is_video_author, video_type, upload_type, music_type, tag, onehot_feat0, onehot_feat1,
     onehot_feat2, onehot_feat3, onehot_feat4, onehot_feat5, onehot_feat6, onehot_feat7,
     onehot_feat8, onehot_feat9, onehot_feat10, onehot_feat11, onehot_feat12, onehot_feat13,
     onehot_feat14, onehot_feat15, onehot_feat16, onehot_feat17]
  numeric:
    [duration_ms, follow_user_num, fans_user_num, friend_user_num, register_days, server_width,
     server_height]
domains:
  column: tab # the app's scenario
