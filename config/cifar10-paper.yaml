# The paper's protocol on CIFAR-10: float copies, with whole-network graphs and with head graphs.
# The experiments share one model and one set of attacks.
quantize: false
repeats: 3
shard_size: 1500
experiments:
  - &cifar10
    name: cifar10-whole
    dataset: {name: cifar10, max_train: 25000, max_held_out: 3000}
    model:
      name: cnn
      train: {epochs: 10, learning_rate: 2e-3, augment: [shift, mirror]}
    graph: {depth: all}
    harmless: []
    views: [shift, mirror, rotate, blur, median, noise]  # for `stability`
    attacks:
      - {name: fgsm8, method: fgsm, eps: 8/255}
      - {name: pgd8, method: pgd, eps: 8/255}
      - {name: pgd2, method: pgd, eps: 2/255}
      - {method: pgd-l2, eps: 0.5}
      - deepfool
      - {method: cw, max_images: 1500}
  - <<: *cifar10
    name: cifar10-head
    graph: {depth: head}
    detectors: [lr-degree, lr-importance, lr-edges, wsr1, wsr2, lr-activations]
