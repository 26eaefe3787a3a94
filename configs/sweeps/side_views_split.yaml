title: Splitting by subject against splitting by image, with spatial fusion
config: side_views
base: {fusion: spatial}
by: source
grid:
  split:
    by subject: {}
    by image: {data: by_image}
