# The ear paper's best recipe (sections 4.2 and 4.4): VGG-16 with spatial fusion.
# The paper names neither its optimiser nor its number of epochs; Adam and 60 are this project's choices.
# For its domain adaptation, add --weights=RUN with a run of ear_adaptation.
prepare: {detector: mtcnn, ear_margin: 0.15}
backbone: vgg16
weights: imagenet
fusion: spatial
hide_ears: 0
age_head: groups
image_size: 224
frozen_stages: 0
dropout: 0.75
beta: 0.75
center_loss: 0.1
center_features: unit  # The paper does not say. On raw features, its weight stops gender from being learnt.
order_loss: 0
label_smoothing: 0
l2: 0.001
epochs: 60
batch_size: 16
optimizer: adam
learning_rate: 0.0001
schedule: step
schedule_epochs: 25
schedule_factor: 0.1
calibrate: false
flip: false
zoom: 0
shift: 0
tilt: 0
color_jitter: 0
saturation: 0
grey: 0
blur: 0
