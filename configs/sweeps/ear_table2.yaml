title: The ear paper's Table 2, one view at a time
config: ear_paper
base: {fusion: none, batch_size: 32}
datasets: [feret]
adaptation: {data: multipie, epochs: 10, batch_size: 32}
grid:
  backbone: [vgg16, resnet50]
  view: [ear, face]
paper:
  vgg16, ear: {age: 60.97, gender: 97.56}
  vgg16, face: {age: 65.73, gender: 95.81}
  resnet50, ear: {age: 60.97, gender: 98.00}
  resnet50, face: {age: 62.37, gender: 94.05}
