title: The ear paper's Table 3, fusion
config: ear_paper
datasets: [feret]
adaptation: {data: multipie, epochs: 10, batch_size: 32}
grid:
  backbone: [vgg16, resnet50]
  scheme:
    channel: {fusion: channel}
    spatial: {fusion: spatial}
    intensity: {fusion: intensity}
    feature: {fusion: feature}
    score basic: {fusion: score, score_rule: basic, batch_size: 32}
    score d2s: {fusion: score, score_rule: d2s, batch_size: 32}
    score d2sr: {fusion: score, score_rule: d2sr, batch_size: 32}
    score avg_diff: {fusion: score, score_rule: avg_diff, batch_size: 32}
    score diff1: {fusion: score, score_rule: diff1, batch_size: 32}
paper:
  vgg16, channel: {age: 61.83, gender: 92.33}
  vgg16, spatial: {age: 67.59, gender: 99.11}
  vgg16, intensity: {age: 62.05, gender: 93.03}
  vgg16, feature: {age: 67.28, gender: 98.16}
  vgg16, score basic: {age: 63.76, gender: 97.9}
  vgg16, score d2s: {age: 63.06, gender: 97.9}
  vgg16, score d2sr: {age: 63.06, gender: 97.9}
  vgg16, score avg_diff: {age: 63.76, gender: 97.9}
  vgg16, score diff1: {age: 63.76, gender: 97.9}
  resnet50, channel: {age: 57.49, gender: 91.63}
  resnet50, spatial: {age: 62.71, gender: 99.11}
  resnet50, intensity: {age: 58.53, gender: 92.33}
  resnet50, feature: {age: 66.44, gender: 97.56}
  resnet50, score basic: {age: 63.06, gender: 98.0}
  resnet50, score d2s: {age: 62.02, gender: 98.0}
  resnet50, score d2sr: {age: 62.02, gender: 98.0}
  resnet50, score avg_diff: {age: 63.06, gender: 98.0}
  resnet50, score diff1: {age: 63.06, gender: 98.0}
