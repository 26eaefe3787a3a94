# The paper quotes the table's other rows from earlier work, so they are not reproduced here.
title: The ear paper's Table 4, spatial and feature fusion
config: ear_paper
datasets: [feret, und_f, und_j2]
adaptation: {data: multipie, epochs: 10, batch_size: 32}
grid:
  fusion: [spatial, feature]
paper:
  "feret: spatial": {age: 67.59, gender: 99.11}
  "feret: feature": {age: 67.28, gender: 98.16}
  # The paper gives one accuracy for each UND dataset, which covers both spatial and feature fusion.
  "und_f: spatial": {gender: 100}
  "und_j2: spatial": {gender: 99.79}
