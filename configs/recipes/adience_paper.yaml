# The Adience paper's best recipe (section 4.3). Its order loss weight of 0.01 is on a sum over 32 rows.
prepare: {keep_faceless: true}
backbone: resnet18
weights: torchvision
head: adience
age_head: groups
image_size: 224
frozen_stages: 0
dropout: 0.3
beta: 0.6667
order_loss: 0.32
label_smoothing: 0.1
l2: 0.0001
epochs: 25
batch_size: 32
optimizer: adam
learning_rate: 0.001
schedule: step
schedule_epochs: 5
schedule_factor: 0.25
calibrate: false
zoom: 0
shift: 0
tilt: 0
color_jitter: 0
saturation: 0
grey: 0
blur: 0
