title: Adapting on London's ears, then training and testing on FairFace's
config: side_views
base: {view: ear}
adaptation: {data: ears, where: source=london, epochs: 6}
grid:
  start:
    ImageNet: {where: source=fairface, adapt: false}
    adapted: {where: source=fairface}
