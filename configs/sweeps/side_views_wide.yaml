title: One wide crop against two views
config: side_views
by: source
grid:
  scheme:
    one wide crop: {data: wide}
    spatial: {fusion: spatial}
    feature: {fusion: feature}
