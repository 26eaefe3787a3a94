title: The Adience paper's section 4.2.6, cropping with MTCNN
config: adience_paper
# The dataset named mtcnn is Adience, prepared with --config=adience_mtcnn_crops.
base: {label_smoothing: 0}
datasets: [adience]
grid:
  crop:
    whole image: {}
    MTCNN crop: {data: mtcnn}
paper:
  MTCNN crop: {age: 49.61, gender: 85.44}
