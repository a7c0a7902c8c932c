# A frozen ImageNet ResNet-18 on CIFAR-10, at a size that suits a CPU.
shard_size: 400
quantize: false
experiments:
  - &resnet18
    name: resnet18
    dataset: {name: cifar10, max_train: 5000, max_held_out: 800}
    model:
      timm: resnet18.a1_in1k
      head: [4096, 1000]
      resize: 64
      train: {epochs: 5, learning_rate: 3e-4}
    graph: {depth: all}
    views: [shift, mirror, rotate, blur, median, noise]  # for `stability`
    attacks:
      - {name: fgsm8, method: fgsm, eps: 8/255}
      - {name: pgd2, method: pgd, eps: 2/255}
      - deepfool
  # The paper's graph, on the last two layers.
  - <<: *resnet18
    name: resnet18-paper
    graph: {depth: 2}
    detectors: [lr-degree, lr-importance, lr-edges, wsr1, wsr2]
